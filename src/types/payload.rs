//! The default payload.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;

/// The default payload: an HTTP request whose body can be sent again.
pub type HttpRequest = http::Request<Bytes>;

/// Makes a stated `content-length` true, after a layer may have changed the body.
pub(crate) fn correct_content_length(request: &mut HttpRequest) {
    if request.headers().contains_key(CONTENT_LENGTH) {
        let length = request.body().len();
        request.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
}
