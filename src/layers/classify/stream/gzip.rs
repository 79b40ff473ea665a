//! Unpacks an answer that a provider has compressed without being asked to, so that it can be judged.

use std::io::Write;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use tower::BoxError;

/// This much is unpacked at a time. It can grow a thousandfold.
const STEP: usize = 4 << 10;

type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;

pub(crate) fn gunzipped(chunks: Chunks) -> Chunks {
    let in_steps = |chunk: Bytes| {
        let steps: Vec<Bytes> = chunk
            .chunks(STEP)
            .map(|step| chunk.slice_ref(step))
            .collect();
        stream::iter(steps).map(Ok::<_, BoxError>)
    };
    let mut decoder = MultiGzDecoder::new(Vec::new());
    let unpack = move |step: Result<Bytes, BoxError>| {
        decoder.write_all(&step?)?;
        decoder.flush()?;
        Ok(std::mem::take(decoder.get_mut()).into())
    };
    chunks.map_ok(in_steps).try_flatten().map(unpack).boxed()
}
