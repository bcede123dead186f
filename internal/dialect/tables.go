package dialect

// TableSQL is the SQL for the user's tables. Parameters are named, as in GORM's clause.NamedExpr.
// A statement that a database lacks is empty.
type TableSQL struct {
	// Columns and Indexes describe a table, in the shape of MySQL's SHOW statements.
	Columns, Indexes string
	// Search lists the tables whose names are like a pattern and that have one of some columns. It looks
	// in the CurrentSchema or in SchemasLike another pattern.
	Search, CurrentSchema, SchemasLike string
	// TableID gives the id of the table that a name has on this connection, where a transaction can choose
	// its schemas. Resolve also tells whether another schema has the name, and whether the session has set its path.
	TableID, Resolve string
	// SchemaName gives the schema of a table whose name may have none, in its stored spelling.
	SchemaName string
	// InMemory tells whether the database has no file, so that a new connection would not see it.
	InMemory string
	// HoldsExclusiveLock tells whether the transaction keeps others from reading some table.
	HoldsExclusiveLock string

	// SortKey gives text that is equal for two values if @collation treats them as equal. @trimmed is
	// @value without trailing white space.
	SortKey string
	// ProbeCollation tells whether a column ignores case and trailing spaces, where no catalog does.
	ProbeCollation string

	// LargestNumber and LargestDigits find the largest key in a numeric and in a text column. They
	// read from a table, or from one of its samples: AnyRows, or LastRows in the order of an index.
	LargestNumber, LargestDigits, AnyRows, LastRows string

	// Like is the condition that a text column matches a pattern, with the operator @like.
	Like string
	// Lookup returns the rows that match a condition.
	Lookup string
	// LookupForUpdate and LookupForShare also see rows newer than the transaction's snapshot.
	LookupForUpdate, LookupForShare string
	// TakeWriteLock is for databases where a transaction that has read cannot wait for that lock.
	TakeWriteLock string
	// Savepoint, Rollback and Release surround reads that may fail. Rollback fails if the error has
	// ended the whole transaction.
	Savepoint, Rollback, Release string

	// Offered and Stored are a column's new and old value in the update of an upsert.
	Offered, Stored string
	// Evaluate is the value of an assignment that changes nothing, and fails the statement if
	// @collides holds. EvaluateAndSignal otherwise makes its insert id -1. Both run only for a row
	// that meets another.
	Evaluate, EvaluateAndSignal string
	// SameKey and SameGeneratedKey hold if the row that was met has the key that is offered. Never does not.
	SameKey, SameGeneratedKey, Never string
	// KeyFailure is in the error of Evaluate, and NoSharedLocks in TiDB's for LookupForShare.
	KeyFailure, NoSharedLocks string
	// AccessDenied are the codes of the errors for a missing right on a table or a column.
	AccessDenied []string
	// Returning makes an INSERT return columns as its triggers have left them.
	Returning string

	// AnyIndexConflicts says that an upsert handles every unique index, whichever it names.
	AnyIndexConflicts bool
	// CountsInserts says that the rows affected by DO NOTHING are exactly those inserted.
	CountsInserts bool
	// EnforcesTypes says that a column holds no more than its type declares.
	EnforcesTypes bool
}

// Conditions that every database takes.
const (
	// Route always holds. It shows a sharding plugin the sharding key.
	Route = `(@column = @value OR 1 = 1)`
	// KeepStored gives an existing row the offered value, unless that is a generated key.
	KeepStored = `CASE WHEN @offered IN @generated THEN @stored ELSE @offered END`
)

const (
	largestNumber = `SELECT MAX(@column) FROM @source WHERE @column BETWEEN 1 AND @max`
	anyRows       = `(SELECT @column FROM @table LIMIT @rows) AS sampled`
	lastRows      = `(SELECT @column FROM @table WHERE @column BETWEEN @low AND @high ORDER BY @column DESC LIMIT @rows) AS sampled`
	like          = `@column @like @pattern ESCAPE '!'`
	lookup        = `SELECT @columns FROM @table WHERE @condition`

	savepoint = `SAVEPOINT idgen`
	rollback  = `ROLLBACK TO SAVEPOINT idgen`
	release   = `RELEASE SAVEPOINT idgen`
)

// StandardTables is for the databases that idgen does not know.
var StandardTables = TableSQL{
	LargestNumber: largestNumber,
	LargestDigits: `SELECT MAX(SUBSTRING(@column, @first, @padding)) FROM @source
WHERE @column BETWEEN @low AND @high AND @column LIKE @padded ESCAPE '!'`,
	Like:    like,
	Lookup:  lookup,
	Offered: `@excluded`,
	Stored:  `@qualified`,
}

var mysqlTables = TableSQL{
	Columns: `SHOW FULL COLUMNS FROM @table`,
	Indexes: `SHOW INDEX FROM @table`,
	Search: `SELECT table_schema AS table_schema, table_name AS table_name, column_name AS field, column_type AS type, privileges AS privileges, collation_name AS collation,
	CONCAT(table_schema, '.', table_name, '.', column_name) IN (
		SELECT CONCAT(table_schema, '.', table_name, '.', column_name) FROM information_schema.statistics
		WHERE @inSchema AND table_name LIKE @tables ESCAPE '!' AND column_name IN @names AND seq_in_index = 1
	) AS is_indexed
FROM information_schema.columns WHERE @inSchema AND table_name LIKE @tables ESCAPE '!' AND column_name IN @names`,
	CurrentSchema: `table_schema = DATABASE()`,
	SchemaName:    `SELECT IF(@@lower_case_table_names, LOWER(name), name) AS schema_name FROM (SELECT IF(@schema = '', DATABASE(), @schema) AS name) AS given`,
	SchemasLike:   `table_schema LIKE @schemas ESCAPE '!'`,
	// A weight string includes the trailing spaces that a PAD SPACE collation ignores.
	SortKey: `HEX(WEIGHT_STRING(IF(CONVERT(@value USING @charset ) COLLATE @collation = CONVERT(@trimmed USING @charset ),
	CONVERT(@trimmed USING @charset ), CONVERT(@value USING @charset )) COLLATE @collation ))`,

	LargestNumber: largestNumber,
	LargestDigits: `SELECT MAX(LPAD(digits, @width, '0')) FROM (
	SELECT LOWER(SUBSTRING(CONVERT(@column USING utf8mb4), @first, CHAR_LENGTH(CONVERT(@column USING utf8mb4)) - @around)) AS digits
	FROM @source WHERE @column BETWEEN @low AND @high AND @column LIKE @pattern ESCAPE '!'
) AS candidates WHERE digits REGEXP @number AND LPAD(digits, @width, '0') <= @maxDigits`,
	AnyRows:  anyRows,
	LastRows: lastRows,

	Like:            like,
	Lookup:          lookup,
	LookupForUpdate: lookup + ` FOR UPDATE`,
	LookupForShare:  lookup + ` LOCK IN SHARE MODE`,
	Savepoint:       savepoint,
	Rollback:        rollback,

	Offered: `VALUES(@column)`,
	Stored:  `@column`,
	// The sum overflows. A subquery with two rows would not do: TiDB runs it while it plans.
	Evaluate:          `IF(18446744073709551615 + (@collides) = 0, NULL, @column)`,
	EvaluateAndSignal: `IF(LAST_INSERT_ID(18446744073709551615 + (@collides)) = 0, NULL, @column)`,
	SameKey:           `@column <=> VALUES(@column)`,
	SameGeneratedKey:  `@column <=> VALUES(@column) AND (@column IN @generated) IS TRUE`, // a NULL would hide the signal
	Never:             `0 * ISNULL(@column)`,                                             // MariaDB would evaluate a constant beforehand
	KeyFailure:        `18446744073709551615 + `,
	NoSharedLocks:     `LOCK IN SHARE MODE has only noop implementation`,
	Returning:         `RETURNING @columns`, // MariaDB only

	AccessDenied: []string{"Error 1142", "Error 1143"},

	AnyIndexConflicts: true,
	EnforcesTypes:     true,
}

// A nondeterministic collation supports no LIKE.
const postgresLike = `CAST(@column AS text) COLLATE "C" @like @pattern ESCAPE '!'`

// postgresRowFilter gives a catalog.RowFilter. Policies filter nothing if a permissive one and all restrictive ones
// are USING (true). No query can count the rows that they hide, so the size of the table and its partitions decides.
const postgresRowFilter = `CASE WHEN NOT row_security_active(a.attrelid) THEN '' WHEN (
		SELECT bool_or(polpermissive AND is_true) AND bool_and(polpermissive OR is_true)
		FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) = 'true' AS is_true) q
		WHERE polrelid = a.attrelid AND polcmd IN ('r', '*')
		AND EXISTS (SELECT 1 FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END)
	) THEN '' WHEN EXISTS (
		WITH RECURSIVE tree(id) AS (SELECT a.attrelid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
		SELECT 1 FROM tree WHERE pg_relation_size(id) > 0
	) THEN 'hides_rows' ELSE 'empty' END`

const postgresColumn = `a.attname AS field,
	CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) ELSE format_type(a.atttypid, a.atttypmod) END AS type,
	CASE WHEN has_column_privilege(a.attrelid, a.attnum, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE') THEN 'select' END AS privileges,
	row_security_active(a.attrelid)::int AS row_security, ` + postgresRowFilter + ` AS row_filter,
	(SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic) AS "collation"`

var postgresTables = TableSQL{
	Columns: `SELECT ` + postgresColumn + `,
	CASE WHEN a.attidentity <> '' OR pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%' THEN 'auto_increment' END AS extra
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum WHERE c.oid = to_regclass(@quoted) AND a.attnum > 0 AND NOT a.attisdropped`,
	Indexes: `SELECT c.relname AS key_name, a.attname AS column_name,
	(NOT (i.indisunique OR i.indisexclusion))::int AS non_unique, (i.indpred IS NOT NULL OR i.indisexclusion)::int AS partial
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid CROSS JOIN generate_series(0, i.indnkeyatts - 1) n
LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n]
WHERE i.indrelid = to_regclass(@quoted) ORDER BY i.indexrelid, n`,
	Search: `SELECT n.nspname AS table_schema, c.relname AS table_name, ` + postgresColumn + `,
	(SELECT count(*) > 0 FROM pg_index i WHERE i.indrelid = c.oid AND i.indkey[0] = a.attnum AND i.indpred IS NULL)::int AS is_indexed,
	c.oid::text AS table_id, (SELECT inhparent::text FROM pg_inherits WHERE inhrelid = c.oid AND inhseqno = 1) AS parent_id
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
WHERE c.relkind IN ('r', 'p', 'v') AND NOT pg_is_other_temp_schema(n.oid) AND c.relname ILIKE @tables ESCAPE '!' AND a.attname IN @names AND @inSchema`,
	CurrentSchema: `pg_table_is_visible(c.oid)`,
	SchemasLike:   `n.nspname ILIKE @schemas ESCAPE '!'`,
	SortKey:       `CAST(hashtextextended(CAST(@value AS text) COLLATE @collation , 0) AS text)`,

	LargestNumber: largestNumber,
	LargestDigits: `SELECT MAX(LPAD(digits, @width, '0')) FROM (
	SELECT LOWER(SUBSTR(@column, @first, GREATEST(LENGTH(@column) - @around, 0))) COLLATE "C" AS digits
	FROM @source WHERE @column BETWEEN @low AND @high AND ` + postgresLike + `
) AS candidates WHERE digits ~ @number AND LPAD(digits, @width, '0') <= @maxDigits`,
	AnyRows:  anyRows,
	LastRows: lastRows,

	SchemaName: `SELECT COALESCE((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(@quoted)),
	NULLIF(@schema, ''), current_schema()) AS schema_name`,
	TableID: `SELECT to_regclass(@quoted)::oid::text AS table_id`,
	Resolve: `SELECT to_regclass(@quoted)::oid::text AS table_id, (setting <> reset_val)::int AS is_path_set,
	(SELECT count(*) > 1 FROM pg_class WHERE relname = @name AND relkind IN ('r', 'p', 'v') AND has_any_column_privilege(oid, 'INSERT'))::int AS is_ambiguous
FROM pg_settings WHERE name = 'search_path'`,
	HoldsExclusiveLock: `SELECT (count(*) > 0)::int AS flag FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode = 'AccessExclusiveLock'`,

	Like:      postgresLike,
	Lookup:    lookup,
	Savepoint: savepoint,
	Rollback:  rollback,
	Release:   release,

	Offered:   `@excluded`,
	Stored:    `@qualified`,
	Returning: `RETURNING @columns`,

	AccessDenied: []string{"42501"},

	CountsInserts: true,
	EnforcesTypes: true,
}

var sqliteTables = TableSQL{
	Columns: `SELECT name AS field, type, 'select' AS privileges FROM pragma_table_info(@name)`,
	Indexes: `SELECT '' AS key_name, name AS column_name, 0 AS non_unique, 0 AS partial, pk FROM pragma_table_info(@name) WHERE pk > 0
UNION ALL SELECT l.name, i.name, 1 - l."unique", l.partial, i.seqno FROM pragma_index_list(@name) l, pragma_index_info(l.name) i
WHERE l.origin <> 'pk' ORDER BY 1, 5`,
	Search: `SELECT 'main' AS table_schema, t.name AS table_name, c.name AS field, c.type, 'select' AS privileges,
	c.pk = 1 OR EXISTS (
		SELECT 1 FROM pragma_index_list(t.name) l, pragma_index_info(l.name) i WHERE i.seqno = 0 AND i.name = c.name AND NOT l.partial
	) AS is_indexed
FROM (SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE @tables ESCAPE '!') t, pragma_table_info(t.name) c
WHERE c.name COLLATE NOCASE IN @names`,
	SchemaName: `SELECT LOWER(COALESCE(NULLIF(@schema, ''), 'main')) AS schema_name`,
	InMemory:   `SELECT file = '' AS flag FROM pragma_database_list WHERE name = 'main'`,
	// The column of a compound SELECT has the collation of its first operand.
	ProbeCollation: `SELECT probe = 'A' AS ignores_case, probe = 'a ' AS ignores_padding
FROM (SELECT @column AS probe FROM @table WHERE 0 UNION ALL SELECT 'a' LIMIT 1)`,

	LargestNumber: largestNumber,
	LargestDigits: `SELECT MAX(SUBSTR(@zeros || digits, -@width)) FROM (
	SELECT LOWER(SUBSTR(@column, @first, LENGTH(@column) - @around)) AS digits
	FROM @source WHERE @column BETWEEN @low AND @high AND @column LIKE @pattern ESCAPE '!'
) WHERE digits NOT GLOB @notNumber AND LENGTH(digits) <= @width AND SUBSTR(@zeros || digits, -@width) <= @maxDigits`,
	AnyRows:  anyRows,
	LastRows: lastRows,

	Like:          like,
	Lookup:        lookup,
	TakeWriteLock: `DELETE FROM @table WHERE 0`,
	Savepoint:     savepoint,
	Rollback:      rollback,
	Release:       release,

	Offered: `@excluded`,
	Stored:  `@column`,

	CountsInserts: true,
}
