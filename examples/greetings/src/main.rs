//! An operator that keeps each `Greeting` in a ConfigMap, with a webhook of every sort.

mod versions;

use std::process::ExitCode;

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{
    Context, Controller, Done, Error, Operator, Result,
    webhook::{Conversion, Review, Webhook},
};

use self::versions::{v1, v2::Greeting};

async fn fill(mut greeting: Greeting, _: Review<Greeting>) -> Result<Greeting> {
    greeting.spec.salutation.get_or_insert_with(|| "Hello".into());
    Ok(greeting)
}

async fn check(greeting: Greeting, review: Review<Greeting>) -> Result<()> {
    if greeting.spec.salutation.is_some_and(|salutation| salutation.contains(',')) {
        return Err(Error::terminal("spec.salutation cannot hold a comma"));
    }
    if review.old().is_some_and(|old| old.spec.audience != greeting.spec.audience) {
        return Err(Error::terminal("spec.audience cannot change"));
    }
    Ok(())
}

async fn greet(greeting: &Greeting, cx: &Context<Greeting>) -> Result<Done> {
    cx.apply(ConfigMap { data: Some([("text".into(), greeting.spec.text())].into()), ..Default::default() }).await?;
    Ok(Done::new())
}

fn main() -> ExitCode {
    Operator::new("greetings")
        .controller(Controller::new("greetings", greet).owns::<ConfigMap>())
        .webhook(Webhook::defaulting(fill))
        .webhook(Webhook::validating(check))
        .conversion(Conversion::<Greeting>::new().version::<v1::Greeting>())
        .main()
}
