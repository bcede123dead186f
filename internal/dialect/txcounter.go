package dialect

// TxCounterSQL is the SQL for the counters of gapless numbers.
type TxCounterSQL struct {
	// Add adds {amounts}, which is rows of a name and a number, to the counters and creates missing
	// ones. It returns their names and values, or on MySQL makes the last value its insert id.
	Add string
	// ShortWaits makes a connection give up on a lock soon, with an error that has LockTimeout.
	ShortWaits, LockTimeout string
	// TableTooNew has the codes of the error for a table that is newer than the snapshot.
	TableTooNew []string
	// ReplacesSavepoints says that a savepoint replaces one of its name, so none needs a release.
	ReplacesSavepoints bool
	// EndsTransactionsSilently says that a session goes on in autocommit mode after a deadlock or DDL.
	EndsTransactionsSilently bool
	// MissingSavepoint is in the error of a rollback to a savepoint whose transaction has ended.
	MissingSavepoint string
	// SnapshotIsolation gives the name and the value of the setting that fails a write to a row that
	// is newer than the snapshot. IgnoreSnapshot precedes a statement that must not fail that way.
	SnapshotIsolation, IgnoreSnapshot string
	// Identity gives text that is equal on two connections if they reach the same table of counters.
	Identity string
	// QualifiedName gives the table {quoted_name} with the schema in which the session finds it, or no row.
	QualifiedName string
}

var (
	mysqlTxCounter = TxCounterSQL{
		Add: `INSERT INTO {table} (name, last_number) VALUES {amounts}
ON DUPLICATE KEY UPDATE last_number = LAST_INSERT_ID(last_number + VALUES(last_number))`,
		ShortWaits:               "SET innodb_lock_wait_timeout = 1",
		LockTimeout:              "Error 1205",
		TableTooNew:              []string{"Error 1412", "Error 159 "},
		ReplacesSavepoints:       true,
		EndsTransactionsSilently: true,
		MissingSavepoint:         "Error 1305",
		SnapshotIsolation:        "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'",
		IgnoreSnapshot:           "SET STATEMENT innodb_snapshot_isolation = OFF FOR ",
		Identity:                 "SELECT CONCAT_WS(' ', HEX(@@hostname), @@port, " + mysqlRun + ", HEX(IF({schema} = '', DATABASE(), {schema})))",
	}
	postgresTxCounter = TxCounterSQL{
		MissingSavepoint: "3B001",
		Add:              standardAdd,
		QualifiedName:    "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = to_regclass({quoted_name})",
		Identity:         "SELECT concat_ws(' ', " + postgresRun + ", current_database(), to_regclass({quoted_name})::oid)",
	}
	sqliteTxCounter = TxCounterSQL{Add: standardAdd, MissingSavepoint: "no such savepoint", Identity: "SELECT file FROM pragma_database_list WHERE name = 'main'"}
)

const standardAdd = `INSERT INTO {table} AS counter (name, last_number) VALUES {amounts}
ON CONFLICT (name) DO UPDATE SET last_number = counter.last_number + excluded.last_number RETURNING name, last_number`
