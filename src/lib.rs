//! The AWS cloud provider for Kubernetes cluster-autoscaler, as an `externalgrpc` service.
//!
//! The product is the `asg-provider` binary. [`run`] is all that this library promises.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout))]

mod aws;
mod cli;
mod cluster;
mod console;
mod drain;
mod fleet;
mod grpc;
mod helm;
mod inventory;
mod journal;
mod pacing;
mod scaler;
mod sim;
mod telemetry;
mod template;
mod text_file;
mod user_data;

pub use cli::run;

/// Internals for this repository's tests and benchmarks. Any release may change them.
#[cfg(feature = "unstable-testkit")]
#[doc(hidden)]
pub mod testkit {
    macro_rules! open {
        ($($room:ident),*) => {$(
            pub mod $room {
                pub use crate::$room::*;
            }
        )*};
    }
    open!(
        aws, cli, console, drain, fleet, grpc, inventory, journal, pacing, scaler, sim, telemetry, template, user_data
    );
}
