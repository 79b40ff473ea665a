//! All that is known of providers' wire formats. Nothing here does I/O or decides what happens next.
//!
//! [`FormatReader`] teaches Classify a format of your own, and [`EventEditor`] watches or changes the
//! events of a stream.

pub(crate) mod answer;
pub(crate) mod errors;
pub(crate) mod fixes;
pub(crate) mod formats;
pub(crate) mod json;
pub(crate) mod neutral;
pub(crate) mod presets;
pub(crate) mod request;
pub(crate) mod stream;
#[cfg(feature = "translate")]
pub(crate) mod translation;

pub use self::answer::events::SeveralChoices;
pub use self::answer::reader::{FormatReader, Reading};
pub use self::fixes::parameters::Parameters;
pub use self::fixes::vendor::Vendor;
pub use self::formats::format::Format;
pub use self::request::optional_tools::OptionalTools;
pub use self::request::recalled::Recalled;
pub use self::request::untranslated::Untranslated;
pub use self::stream::editor::{EventEditor, EventWriter, StreamEvent};
