//! Opens the store's file, and refuses one that is not ours to write.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use tower::BoxError;

/// Marks the file as ours. It spells "llmt".
const APPLICATION_ID: i32 = 0x6c6c_6d74;
const FORMAT: i32 = 1;
/// SQLite's own waits for a lock grow to 100 ms, which is longer than a decision may take.
const LOCK_RECHECK: Duration = Duration::from_micros(500);
const RECHECKS_TO_DECIDE: i32 = 2_000;
const RECHECKS_TO_OPEN: i32 = 10_000;

/// What only this process needs, to make a request safe to repeat.
const OWN_TABLES: &str = "
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE settled (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TEMP TABLE claims (id TEXT PRIMARY KEY, granted TEXT NOT NULL) WITHOUT ROWID;
";

pub(super) fn open(path: &Path) -> Result<Connection, BoxError> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
        | OpenFlags::SQLITE_OPEN_CREATE
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    if connection.is_readonly("main")? {
        return Err("the file cannot be written".into());
    }
    connection.busy_handler(Some(wait_for_lock::<RECHECKS_TO_OPEN>))?;
    if is_blank(&connection)? {
        create(&mut connection)?;
    }
    check(&connection)?;
    use_write_ahead_log(&connection)?;
    connection.execute_batch(OWN_TABLES)?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.busy_handler(Some(wait_for_lock::<RECHECKS_TO_DECIDE>))?;
    Ok(connection)
}

fn wait_for_lock<const RECHECKS: i32>(so_far: i32) -> bool {
    std::thread::sleep(LOCK_RECHECK);
    so_far < RECHECKS
}

fn number(connection: &Connection, pragma: &str) -> rusqlite::Result<i32> {
    connection.pragma_query_value(None, pragma, |row| row.get(0))
}

fn is_blank(connection: &Connection) -> rusqlite::Result<bool> {
    Ok(number(connection, "schema_version")? == 0 && number(connection, "user_version")? == 0)
}

fn create(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have been quicker.
    if is_blank(&transaction)? {
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
    }
    transaction.commit()
}

fn check(connection: &Connection) -> Result<(), BoxError> {
    let format = number(connection, "user_version")?;
    if number(connection, "application_id")? != APPLICATION_ID {
        return Err("the file is another program's database".into());
    }
    if format != FORMAT {
        return Err(format!(
            "the file has format {format}, from a newer release, and this one reads format {FORMAT}"
        )
        .into());
    }
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(format!("the file is corrupt: {}", verdict.escape_debug()).into());
    }
    Ok(())
}

/// With the log, a commit needs no sync to outlast its process.
fn use_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    // SQLite does not call the busy handler for this change.
    for so_far in 0.. {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && wait_for_lock::<RECHECKS_TO_OPEN>(so_far) => {}
            result => {
                result?;
                break;
            }
        }
    }
    connection.pragma_update(None, "synchronous", "NORMAL")
}
