//! The situations that the schedules exist to reach. A model that stopped reaching one would pass for no reason.

use std::fmt;

macro_rules! cases {
    ($($case:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Case { $($case,)* }

        const CASES: &[Case] = &[$(Case::$case,)*];
    };
}

cases! {
    // Requests
    NoOpWrite,
    ResentAfterConflict,
    DeleteWithoutVersion,
    LastFinalizerRemoved,
    EventBeforeResponse,
    ResponseBeforeEvent,
    ResponseOvertaken,
    ResponseDuringList,
    ResponseLost,
    WriteAfterCallerGaveUp,
    DoubtSettledByReader,
    AbsenceDoubtedAgain,
    // Watches
    Bookmark,
    ListFailedMidway,
    DeletionFoundByList,
    UnorderedVersions,
    RestoreFoundByCheck,
    RestoreFoundByResponse,
    VersionReused,
    // Passes
    ConcurrentRequests,
    Cancelled,
    Miss,
    ReadTwiceAndDiffered,
    ReadAnotherPrimary,
    WroteOverUnseenChange,
    OwnWriteMovedLook,
    OwnWriteChangedMembership,
    OwnWriteNewlyMapped,
    PrimaryReplaced,
    DeletedItself,
    // Wakes
    WokenByObject,
    WokenBySet,
    WokenByEarlierInterest,
    WokenByAnotherPass,
    WokenToBeSafe,
    SleptThroughOwnWrite,
    SleptThroughUnreadChange,
}

/// How often each case was reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Tally([u64; CASES.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; CASES.len()])
    }
}

impl Tally {
    pub(super) fn reach(&mut self, case: Case) {
        self.reach_if(true, case);
    }

    pub(super) fn reach_if(&mut self, reached: bool, case: Case) {
        self.0[case as usize] += u64::from(reached);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    pub(super) fn unreached(&self) -> Vec<Case> {
        CASES.iter().copied().filter(|case| self.0[*case as usize] == 0).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        CASES.iter().zip(self.0).try_for_each(|(case, count)| writeln!(f, "{count:>10} {case:?}"))
    }
}
