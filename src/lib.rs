//! The AWS cloud provider for Kubernetes cluster-autoscaler, as an `externalgrpc` service.
//!
//! The product is the `asg-provider` binary. [`run`] is all that this library promises.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout))]

mod app;
mod aws;
mod capabilities;
mod cleanup;
mod cli;
mod cluster;
mod console;
mod controllers;
mod disruption;
mod group;
mod grpc;
mod helm;
mod inventory;
mod journal;
mod model;
mod pacing;
mod ports;
mod rolling;
mod saving;
mod scheduling;
mod sim;
mod telemetry;
mod template;
mod text_file;
mod user_data;
mod view;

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
        app,
        aws,
        capabilities,
        cleanup,
        cli,
        cluster,
        console,
        controllers,
        disruption,
        group,
        model,
        ports,
        grpc,
        inventory,
        journal,
        pacing,
        rolling,
        saving,
        scheduling,
        sim,
        telemetry,
        template,
        user_data,
        view
    );
}
