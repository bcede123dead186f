package dialect

// StoreSQL is the SQL for idgen's own tables. An empty statement is one that a database has no need of.
type StoreSQL struct {
	// Session sets up one of idgen's own connections. OptionalSession may fail.
	Session, OptionalSession string
	// Version gives the product's name and version.
	Version string
	// ServerName gives text that tells a primary from its replicas.
	ServerName string
	// Describe gives the server's instance id (see sqlstore.Server), its clock in Unix milliseconds, whether
	// it is read-only, and whether it replicates statements instead of rows.
	Describe string
	// Status gives rows of a name and a value, for the uptime and Galera's cluster.
	Status string
	// SameServer is a condition for a write: it holds on the server in {instance_id}, if the write will last.
	SameServer string
	// SameTable is a condition for a write: it holds if TableID gives {table_id}.
	SameTable string
	// Retry is the code of the error that the loser of a race for a row gets.
	Retry string
	// TimeoutHint names a cause of timeouts that no client can avoid, and its remedy.
	TimeoutHint string

	// CreateTable makes {table} with {columns}, unless it exists.
	CreateTable string
	// InsertNew inserts {rows}, which is columns and VALUES, into {table}, and skips those that exist.
	InsertNew string
	// TableCreated gives when the table {name} in {schema} was made, and the time now, in Unix
	// seconds. TableID gives a number that changes when it is emptied or made again.
	TableCreated, TableID string
	// InnoDBID is MySQL's TableID. It is slow, and needs a right that an account may lack.
	InnoDBID string
	// NameIsUnique counts the unique indexes of a counter table on biz_type alone.
	NameIsUnique string

	// Replan has a connection plan its statements again, after a table has grown.
	Replan string

	// AdvanceCounter is the assignment that moves a counter {count} above itself and {floor}. On MySQL
	// the new value becomes the insert id.
	AdvanceCounter string
	// CanReturnIndexes says that RETURNING can match rows to their names. MySQL has no such clause, and in
	// SQLite's a column has neither its collation nor its type affinity.
	CanReturnIndexes bool
	// Greatest is the function that returns its largest argument.
	Greatest Raw
}

// NextVersion is the new value of a counter's version, which has 32 bits in some users' tables.
const NextVersion = "CASE WHEN version = 2147483647 THEN 0 ELSE version + 1 END"

const (
	// UUID_SHORT starts at the server's start time, shifted by 24 bits.
	mysqlRun = "CONCAT(@@server_id, ':', UUID_SHORT() >> 24)"
	// An administrator's account could write to a read-only replica.
	mysqlReadOnly    = "CONCAT(@@read_only) NOT IN ('0', 'OFF')"
	mysqlByStatement = "(@@log_bin AND @@binlog_format = 'STATEMENT')"
	mysqlSameServer  = mysqlRun + " = {instance_id} AND @@autocommit AND NOT (" + mysqlReadOnly + " OR " + mysqlByStatement + ")"
	mysqlSchema      = "table_schema = IF({schema} = '', DATABASE(), {schema})"

	postgresTableID = "SELECT COALESCE(pg_relation_filenode(to_regclass({quoted_name})), 0)::bigint"

	postgresRun = "extract(epoch FROM pg_postmaster_start_time())::text"
	// Recovery from a crashed backend loses asynchronous commits and keeps the start time.
	postgresSameServer = postgresRun + " = {instance_id} AND " +
		"set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), true) <> ''"
)

var mysqlStore = StoreSQL{
	// Strict, so that a counter in a 32-bit column fails at its end instead of standing still. NAMES
	// gives the connection the collation that Bind's literals have.
	Session: "SET NAMES utf8mb4, autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', sql_safe_updates = 0, time_zone = '+00:00'",
	// A node of Galera then applies all that the cluster has committed before it answers.
	OptionalSession: "SET wsrep_sync_wait = 7",
	Version:         "SELECT VERSION()",
	ServerName:      "SELECT @@server_id",
	Describe: "SELECT " + mysqlRun + ", TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000, " +
		mysqlReadOnly + ", " + mysqlByStatement,
	Status:     "SHOW GLOBAL STATUS WHERE Variable_name IN ('Uptime', 'wsrep_cluster_state_uuid')",
	SameServer: mysqlSameServer,
	Retry:      "Error 1213",

	CreateTable:  "CREATE TABLE IF NOT EXISTS {table} ({columns}) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin",
	InsertNew:    "INSERT IGNORE INTO {table} {rows}",
	TableCreated: `SELECT UNIX_TIMESTAMP(create_time), UNIX_TIMESTAMP() FROM information_schema.tables WHERE ` + mysqlSchema + ` AND table_name = {name}`,
	InnoDBID:     `SELECT table_id FROM information_schema.{innodb_tables} WHERE name = CONCAT(IF({schema} = '', DATABASE(), {schema}), '/', {name})`,
	NameIsUnique: `SELECT COUNT(*) FROM (SELECT 1 FROM information_schema.statistics
WHERE ` + mysqlSchema + ` AND table_name = {name} AND non_unique = 0
GROUP BY index_name HAVING COUNT(*) = 1 AND LOWER(MIN(column_name)) = 'biz_type') single`,

	AdvanceCounter: "max_id = LAST_INSERT_ID(GREATEST(max_id, {floor}) + {count})",
	Greatest:       "GREATEST",
}

var postgresStore = StoreSQL{
	Version:    "SELECT version()",
	ServerName: "SELECT " + postgresRun,
	Describe: "SELECT " + postgresRun + ", (extract(epoch FROM clock_timestamp()) * 1000)::bigint, " +
		"current_setting('transaction_read_only') = 'on', false",
	SameServer: postgresSameServer,
	SameTable:  "(" + postgresTableID + ") = {table_id}",
	Retry:      "40001", // where the default isolation is above READ COMMITTED
	TimeoutHint: "if open transactions hold every connection of a PgBouncer or a pgxpool, none is left for the store: " +
		"give the store a separate pool",

	// Supabase's default privileges open each new table to its API roles. One statement is one
	// transaction, so they never see the table. No line ends in a semicolon, where migration tools split a script.
	CreateTable: `DO $$ DECLARE api_role name; BEGIN CREATE TABLE IF NOT EXISTS {table} ({columns}); FOR api_role IN
  SELECT rolname FROM pg_roles WHERE rolname IN ('anon', 'authenticated') AND rolname <> current_user
LOOP EXECUTE format('REVOKE ALL ON {table} FROM %I', api_role); END LOOP; END $$`,
	InsertNew: "INSERT INTO {table} {rows} ON CONFLICT DO NOTHING",
	TableID:   postgresTableID,
	NameIsUnique: `SELECT COUNT(*) FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
WHERE i.indrelid = to_regclass({quoted_name}) AND i.indisunique AND i.indnkeyatts = 1 AND i.indpred IS NULL AND a.attname = 'biz_type'`,

	// A plan that was made for a small table goes on reading all rows until autovacuum comes by.
	Replan: "DISCARD PLANS",

	AdvanceCounter:   "max_id = GREATEST(max_id, {floor}) + {count}",
	CanReturnIndexes: true,
	Greatest:         "GREATEST",
}

var sqliteStore = StoreSQL{
	Describe:   "SELECT 'sqlite', CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER), 0, 0",
	SameServer: "1",

	CreateTable: "CREATE TABLE IF NOT EXISTS {table} ({columns})",
	InsertNew:   "INSERT OR IGNORE INTO {table} {rows}",
	NameIsUnique: `SELECT (SELECT group_concat(name) IS 'biz_type' FROM pragma_table_info({name}) WHERE pk > 0) + COUNT(*)
FROM pragma_index_list({name}) l WHERE l."unique" AND NOT l.partial AND (SELECT group_concat(name) FROM pragma_index_info(l.name)) = 'biz_type'`,

	AdvanceCounter: "max_id = MAX(max_id, {floor}) + {count}",
	Greatest:       "MAX",
}
