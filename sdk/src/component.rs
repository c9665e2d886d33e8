//! Implements the component's `executor` export for a [`Plugin`].

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use crate::bindings::a2a_host::plugin::streaming::Turn;
use crate::bindings::a2a_host::plugin::types::Error as WireError;
use crate::bindings::exports::a2a_host::plugin::executor::Guest;
use crate::plugin::{describe, parse_settings};
use crate::{Error, Plugin, Result};

thread_local! {
    static INSTANCE: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

pub struct Component<P>(PhantomData<P>);

impl<P: Plugin> Component<P> {
    fn with_instance<T>(call: impl FnOnce(&mut P) -> T) -> Option<T> {
        INSTANCE.with_borrow_mut(|instance| instance.as_mut()?.downcast_mut().map(call))
    }
}

impl<P: Plugin> Guest for Component<P> {
    fn describe() -> String {
        serde_json::to_string(&describe::<P>()).unwrap_or_default()
    }

    fn needs(settings: String) -> Result<String, WireError> {
        let needs = P::needs(&parse_settings::<P>(&settings)?)?;
        Ok(serde_json::to_string(&needs).map_err(Error::from)?)
    }

    fn initialize(settings: String, environment: String) -> Result<(), WireError> {
        let environment = serde_json::from_str(&environment).map_err(Error::from)?;
        INSTANCE.set(Some(Box::new(P::new(parse_settings::<P>(&settings)?, environment)?)));
        Ok(())
    }

    fn execute(turn: &Turn) -> Result<(), WireError> {
        let result = Self::with_instance(|plugin| plugin.execute(&crate::Turn::new(turn)));
        Ok(result.unwrap_or_else(|| Err(Error::internal("the plugin is not initialized")))?)
    }

    fn shutdown() {
        Self::with_instance(P::shutdown);
    }
}
