//! The file as one transaction sees it.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, Row};
use tokio::time::Instant;
use tower::BoxError;

/// Stands for the start of 1970. Rules that take an `Instant` can so run on the clock that processes share.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) type Outcome<T = ()> = Result<T, BoxError>;

pub(super) fn instant(millis: i64) -> Instant {
    *EPOCH + Duration::from_millis(millis.clamp(0, 1 << 43) as u64)
}

pub(super) fn millis(at: Instant) -> i64 {
    (at - *EPOCH).as_millis() as i64
}

pub(super) struct Tables<'a> {
    connection: &'a Connection,
    pub now: Instant,
}

impl<'a> Tables<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            connection,
            now: instant(since_1970.as_millis() as i64),
        }
    }

    /// Returns how many rows it changed.
    pub(super) fn write(&self, sql: &str, params: impl Params) -> Outcome<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Outcome<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row(params, read).optional()?)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Outcome<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement.query_map(params, read)?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
