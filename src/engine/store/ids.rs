//! Lets SQLite read and write the numeric key and id types as plain integers.

use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};

use crate::domain::action::ActionId;
use crate::domain::gate::GateId;
use crate::domain::operation::OperationId;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;

macro_rules! stored_as_integer {
    ($($name:ident),+) => {$(
        impl ToSql for $name {
            fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
                self.0.to_sql(assign)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                i64::column_result(value).map(Self)
            }
        }
    )+};
}

stored_as_integer!(TaskKey, RunKey, GateId, ActionId, OperationId);
