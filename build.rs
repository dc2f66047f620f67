//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const PACKAGE: &str = ".clusterautoscaler.cloudprovider.v1.externalgrpc";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["externalgrpc.proto", "kubernetes.proto"], ["proto"])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .codec_path("crate::grpc::codec::SmallBufferCodec")
        .extern_path(format!("{PACKAGE}.NodeGroupForNodeRequest"), "crate::grpc::wire::LookupRequest")
        .compile_fds(descriptors)?;
    Ok(())
}
