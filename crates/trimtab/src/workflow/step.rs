//! Describing a step, and handing its output on with its type.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;

use self::sealed::Edges;
use super::{Identity, Node, Task, Workflow, nothing};
use crate::{Cleanup, Error, Result};

/// A step of a workflow, whose output is a `T`.
pub struct Step<T> {
    pub(super) workflow: Identity,
    pub(super) index: usize,
    output: Arc<OnceLock<T>>,
}

impl<T> Step<T> {
    /// What the step returned, once it is done.
    pub fn output(&self) -> Option<&T> {
        self.output.get()
    }
}

impl<T> Clone for Step<T> {
    fn clone(&self) -> Self {
        Self { workflow: self.workflow.clone(), index: self.index, output: self.output.clone() }
    }
}

impl<T> fmt::Debug for Step<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.index).finish()
    }
}

/// A step that is being described. `I` is the steps that it follows.
#[must_use = "the step is added by `does` or `decides`"]
pub struct NewStep<'w, 'a, I> {
    workflow: &'w mut Workflow<'a>,
    node: Node<'a>,
    after: I,
}

impl<'w, 'a> NewStep<'w, 'a, ()> {
    pub(super) fn new(workflow: &'w mut Workflow<'a>, name: Arc<str>) -> Self {
        let node = Node { name, active: true, wanted: true, work: nothing(true), undo: nothing(Cleanup::Done) };
        Self { workflow, node, after: () }
    }

    /// Runs the step once `steps` are done, with their outputs, and removes it before them.
    pub fn after<I: Inputs>(self, steps: I) -> NewStep<'w, 'a, I> {
        NewStep { workflow: self.workflow, node: self.node, after: steps }
    }
}

impl<'a, I: Inputs<Held: 'a>> NewStep<'_, 'a, I> {
    /// With `false`, the step and all that follow it do not run, and what they made earlier is deleted, even if it can
    /// hold data. To put a step off and leave everything as it is, answer with [`Error::wait`] instead.
    pub fn wanted(mut self, wanted: bool) -> Self {
        self.node.wanted = wanted;
        self
    }

    /// With `false`, for a step whose kind the cluster lacks, the step is unwanted and its [`undo`](Self::undo) is not
    /// called either.
    pub fn active(mut self, active: bool) -> Self {
        self.node.active = active;
        self
    }

    /// What the step's removal takes besides deleting its children, which go once this answers [`Cleanup::Done`].
    ///
    /// It is called on every pass that removes the step, whether or not the step has ever run.
    pub fn undo<F>(mut self, undo: impl FnOnce() -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<Cleanup>> + Send + 'a,
    {
        self.node.undo = Box::new(|| undo().boxed());
        self
    }

    /// Adds the step. `work` gets the outputs of the steps that it is [`after`](NewStep::after), and uses the pass's
    /// context as any other code does. Any error, a wait included, holds back only the steps that follow.
    pub fn does<T, F>(self, work: impl FnOnce(I::Outputs) -> F + Send + 'a) -> Step<T>
    where
        T: Send + Sync + 'a,
        F: Future<Output = Result<T>> + Send + 'a,
    {
        self.decides(|inputs| work(inputs).map(|output| output.map(Some)))
    }

    /// Like [`does`](Self::does), for a step that must run to learn whether it is [`wanted`](Self::wanted). It answers
    /// `None` if it is not.
    pub fn decides<T, F>(self, work: impl FnOnce(I::Outputs) -> F + Send + 'a) -> Step<T>
    where
        T: Send + Sync + 'a,
        F: Future<Output = Result<Option<T>>> + Send + 'a,
    {
        let (output, held) = (Arc::new(OnceLock::new()), self.after.hold());
        let slot = output.clone();
        let work: Task<'a, bool> = Box::new(move || match I::outputs(&held) {
            Some(inputs) => work(inputs).map(move |made| Ok(made?.is_some_and(|made| slot.set(made).is_ok()))).boxed(),
            None => async { Err(Error::terminal("it ran before a step that it follows")) }.boxed(),
        });
        let mut edges = Vec::new();
        self.after.edges(&mut edges);
        let index = self.workflow.add(Node { work, ..self.node }, &edges);
        Step { workflow: self.workflow.identity.clone(), index, output }
    }
}

impl<I> fmt::Debug for NewStep<'_, '_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NewStep").field(&self.node.name).finish()
    }
}

/// Steps to follow: a `&Step`, a `&Vec` or slice of steps, or a tuple of up to six of these, which can be nested. The
/// outputs come in the same shape, cloned.
pub trait Inputs: Edges {}

impl<I: Edges> Inputs for I {}

mod sealed {
    pub trait Edges {
        type Outputs;
        /// The steps, owned.
        type Held: Send;

        fn edges(&self, edges: &mut Vec<(super::Identity, usize)>);
        fn hold(&self) -> Self::Held;
        fn outputs(held: &Self::Held) -> Option<Self::Outputs>;
    }
}

impl Edges for () {
    type Outputs = ();
    type Held = ();

    fn edges(&self, _: &mut Vec<(Identity, usize)>) {}

    fn hold(&self) {}

    fn outputs((): &()) -> Option<()> {
        Some(())
    }
}

impl<T: Clone + Send + Sync> Edges for &Step<T> {
    type Outputs = T;
    type Held = Step<T>;

    fn edges(&self, edges: &mut Vec<(Identity, usize)>) {
        edges.push((self.workflow.clone(), self.index));
    }

    fn hold(&self) -> Step<T> {
        Step::clone(self)
    }

    fn outputs(step: &Step<T>) -> Option<T> {
        step.output().cloned()
    }
}

macro_rules! lists {
    ($($list:ty),+) => {$(
        impl<T: Clone + Send + Sync> Edges for $list {
            type Outputs = Vec<T>;
            type Held = Vec<Step<T>>;

            fn edges(&self, edges: &mut Vec<(Identity, usize)>) {
                self.iter().for_each(|step| Edges::edges(&step, edges));
            }

            fn hold(&self) -> Vec<Step<T>> {
                self.to_vec()
            }

            fn outputs(steps: &Vec<Step<T>>) -> Option<Vec<T>> {
                steps.iter().map(|step| step.output().cloned()).collect()
            }
        }
    )+};
}

lists!(&[Step<T>], &Vec<Step<T>>);

macro_rules! tuple {
    ($($member:ident $at:tt),+) => {
        impl<$($member: Edges),+> Edges for ($($member,)+) {
            type Outputs = ($($member::Outputs,)+);
            type Held = ($($member::Held,)+);

            fn edges(&self, edges: &mut Vec<(Identity, usize)>) {
                $(self.$at.edges(edges);)+
            }

            fn hold(&self) -> Self::Held {
                ($(self.$at.hold(),)+)
            }

            fn outputs(held: &Self::Held) -> Option<Self::Outputs> {
                Some(($($member::outputs(&held.$at)?,)+))
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
