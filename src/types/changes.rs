//! The list of what was changed in a request.

use super::payload::HttpRequest;

/// Far more than the fields that the layers know.
const MAX_FIELDS: usize = 64;

/// An extension on an HTTP request that names the fields which were changed in it or left out of it.
///
/// Classify hands the list to the [response](crate::ModelResponse::changed) or the error. A layer of your own can add to it:
///
/// ```
/// use llm_tower::HttpRequest;
/// use llm_tower::call::Changes;
///
/// let mut request = HttpRequest::default();
/// Changes::note(&mut request, "temperature");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Changes(pub(crate) Vec<String>);

impl Changes {
    /// Adds a field's name to a request's list. Names past 64 are not listed.
    pub fn note(request: &mut HttpRequest, field: &str) {
        let Self(fields) = request.extensions_mut().get_or_insert_default();
        if fields.len() < MAX_FIELDS && !fields.iter().any(|known| known == field) {
            fields.push(field.to_owned());
        }
    }

    pub(crate) fn has(request: &HttpRequest, field: &str) -> bool {
        let known = request.extensions().get::<Self>();
        known.is_some_and(|Self(fields)| fields.iter().any(|known| known == field))
    }

    /// Takes a field off the list, once its change has been undone.
    pub(crate) fn forget(request: &mut HttpRequest, field: &str) {
        if let Some(Self(fields)) = request.extensions_mut().get_mut::<Self>() {
            fields.retain(|known| known != field);
        }
    }
}
