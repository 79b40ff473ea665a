//! The fields that the application sets or removes for one target, in that target's own format.

use serde_json::{Map, Value};

use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::{Node, raw, without};
use crate::dialect::request::scan::{Scan, set_written_body};
use crate::dialect::request::untranslated::Untranslated;
use crate::types::changes::Changes;
use crate::types::payload::HttpRequest;

/// An extension on an HTTP request that is yet to be translated: the fields to [set](crate::Destination::set) or remove
/// once it has been.
#[derive(Clone, Default)]
pub struct Parameters(Vec<(String, Option<Value>)>);

impl Parameters {
    /// Takes them off a request that has just been translated, and makes the changes.
    pub fn apply(request: &mut HttpRequest) {
        let waiting = request.extensions_mut().remove::<Self>();
        for (key, value) in waiting.unwrap_or_default().0 {
            change(request, &key, value.as_ref());
        }
    }

    pub(crate) fn forget(request: &mut HttpRequest) {
        request.extensions_mut().remove::<Self>();
    }
}

/// Sets a field, or with no value removes it.
pub(crate) fn change(request: &mut HttpRequest, key: &str, value: Option<&Value>) {
    if request.extensions().get::<Untranslated>().is_some() {
        let Parameters(waiting) = request.extensions_mut().get_or_insert_default();
        return waiting.push((key.to_owned(), value.cloned()));
    }
    // Other endpoints, such as those for embeddings, would reject a model's parameters.
    if Format::of(request).is_none() {
        return;
    }
    let old = read(&Scan::peek(request), key);
    let new = value.map(|value| merged(old.clone(), value));
    if new != old {
        write(request, key, new.as_ref());
        Changes::note(request, key);
    }
}

/// Puts off the target's own parameters that hooks have set since `before`. Translation would take them for the caller's.
pub(crate) fn keep_from_translation(request: &mut HttpRequest, before: &Scan) {
    let Some(untranslated) = request.extensions().get::<Untranslated>() else {
        return;
    };
    for &key in untranslated.to.descriptor().request.parameters {
        let old = read(before, key);
        let new = read(&Scan::peek(request), key);
        if new.is_some() && new != old {
            write(request, key, old.as_ref());
            change(request, key, new.as_ref());
        }
    }
}

/// An object keeps the keys that the new one lacks, such as an output cap. One with a `type` is replaced whole, since its
/// other keys depend on that.
fn merged(old: Option<Value>, new: &Value) -> Value {
    match (old, new) {
        (Some(Value::Object(old)), Value::Object(new)) if !new.contains_key("type") => {
            Value::Object(old.into_iter().chain(new.clone()).collect::<Map<_, _>>())
        }
        _ => new.clone(),
    }
}

fn read(scan: &Scan, key: &str) -> Option<Value> {
    serde_json::from_str(scan.json()?.get(key).raw()).ok()
}

fn write(request: &mut HttpRequest, key: &str, value: Option<&Value>) {
    let scan = Scan::of(request).clone();
    let Some(json) = scan.json() else { return };
    let quoted_key = Value::from(key).to_string();
    let value = value.map(Value::to_string);
    let mut body: Node<'_> = without(&json.fields(), &[]);
    let key = &quoted_key[1..quoted_key.len() - 1];
    match &value {
        Some(value) => body.set(key, raw(value)),
        None => _ = body.remove(key),
    }
    set_written_body(
        request,
        body.to_vec_of_about(scan.body().len() + 128).into(),
    );
}

impl std::fmt::Debug for Parameters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.0.iter().map(|(key, _)| key))
            .finish()
    }
}
