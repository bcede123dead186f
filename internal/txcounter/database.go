package txcounter

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	namesInStatement = 1000
	maxCreated       = 1 << 16 // names that a process remembers
)

// A database is the counters in one database.
type database struct {
	*sqlstore.DB    // whose own pool is closed
	store           *Store
	table           sqlstore.Table
	handle          *gorm.DB // from which runOwn opens its connections
	connectionSlots chan struct{}
	pool            *sql.DB // the application's
	// isUsed says that it was passed to New, or has met a gapless field. Others only have the plugin.
	isUsed     atomic.Bool
	searchPath searchPathState

	mu       sync.Mutex // never held during I/O
	hasTable bool
	created  map[string]bool // counters whose rows are known to be committed

	hasSnapshotIsolation atomic.Bool // MariaDB's innodb_snapshot_isolation is on
}

func (db *database) add(tx sqlstore.Conn, amounts map[string]int64) (map[string]int64, error) {
	names, values := slices.Sorted(maps.Keys(amounts)), make(map[string]int64, len(amounts))
	if err := db.prepare(tx.Context, names); err != nil {
		return nil, err
	}
	bySchema := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !backend.HasSchemaScope(name) })
	names = slices.DeleteFunc(names, backend.HasSchemaScope)
	for _, names := range slices.AppendSeq(slices.Collect(slices.Chunk(names, namesInStatement)), slices.Chunk(bySchema, namesInStatement)) {
		table, err := db.resolveTable(tx, names[0])
		if err != nil {
			return nil, err
		}
		err = db.addSome(tx, table, names, amounts, values)
		if db.MissingTable(err) && db.TxCounter.QualifiedName != "" {
			// Either the table was dropped, or this is the first search_path that lacks it.
			if db.searchPath.hasMissed.Swap(true) && table == db.quoteDefaultTable() {
				db.remember(false, nil)
			}
			return nil, fmt.Errorf("%w: %w", gormbackend.ErrTableNotResolved, err)
		}
		if db.MissingTable(err) {
			db.remember(false, nil)
			// SQLite has one writer, so the table is made inside the transaction.
			if db.Embedded {
				if err = tx.Ensure(db.table); err == nil {
					err = db.addSome(tx, table, names, amounts, values)
				}
			}
		}
		if slices.ContainsFunc(db.TxCounter.TableTooNew, func(code string) bool { return dialect.HasCode(err, code) }) {
			err = fmt.Errorf("%w: %s was created after this transaction began to read (retry it; Ready creates the table at start-up): %w", strategies.ErrUnavailable, db.table.Name, err)
		}
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (db *database) addSome(tx sqlstore.Conn, table dialect.Raw, names []string, amounts, values map[string]int64) error {
	args := sqlstore.Args{"table": table, "amounts": rowsOf(names, amounts)}
	if !db.InsertID {
		return tx.Query(db.TxCounter.Add, args, into(values))
	}
	statement := db.TxCounter.Add
	if db.hasSnapshotIsolation.Load() {
		statement = db.TxCounter.IgnoreSnapshot + statement
	}
	changed, value, err := tx.Exec(statement, args)
	if err == nil && len(names) == 1 && changed == 2 { // 2 is an update
		values[names[0]] = value
		return nil
	}
	if err != nil {
		return err
	}
	return db.read(tx, names, values) // a transaction sees its own changes, whatever its snapshot
}

func (db *database) read(c sqlstore.Conn, names []string, values map[string]int64) error {
	list := make(dialect.List, len(names))
	for i, name := range names {
		list[i] = name
	}
	return c.Query("SELECT name, last_number FROM {table} WHERE name IN ({names})", db.args(sqlstore.Args{"names": list}), into(values))
}

// prepare works on a connection of our own. It creates the table, since MySQL's DDL would commit the
// caller's transaction. On MySQL it also creates new counters: if the transaction that inserted one
// were rolled back, those that wait for it would deadlock.
func (db *database) prepare(ctx context.Context, names []string) error {
	db.mu.Lock()
	hasTable := db.hasTable
	unknown := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !db.NewRowsDeadlock || db.created[name] })
	db.mu.Unlock()
	if hasTable && len(unknown) == 0 || db.Embedded {
		return nil
	}
	err := db.runOwn(ctx, func(c sqlstore.Conn) error {
		if !hasTable {
			if err := db.prepareTable(c); err != nil {
				return err
			}
		}
		for names := range slices.Chunk(unknown, namesInStatement) {
			if err := db.create(c, names); err != nil {
				db.remember(false, nil)
				return err
			}
		}
		db.remember(true, unknown)
		return nil
	})
	if err != nil {
		return fmt.Errorf("%w: %w", strategies.ErrUnavailable, err)
	}
	return nil
}

// prepareTable creates the table, and fails wherever an increment would.
func (db *database) prepareTable(c sqlstore.Conn) error {
	if err := c.Ensure(db.table); err != nil {
		return err
	}
	if err := c.Query("INSERT INTO {table} (name, last_number) SELECT name, last_number FROM {table} WHERE 1 = 0", db.table.Args(db.Dialect), sqlstore.Into()); err != nil {
		return err
	}
	table, err := db.readQualifiedTable(c)
	if err != nil {
		return err
	}
	db.searchPath.defaultTable.Store(&table)
	return db.readSnapshotIsolation(c)
}

// check is for Ready. Creates need no connection of the store's after it, except for new counters on MySQL.
func (db *database) check(ctx context.Context) error {
	err := db.runOwn(ctx, db.prepareTable)
	if err == nil {
		db.remember(true, nil)
	}
	return err
}

func (db *database) readSnapshotIsolation(c sqlstore.Conn) error {
	if db.TxCounter.SnapshotIsolation == "" {
		return nil
	}
	var name, value string
	err := c.Query(db.TxCounter.SnapshotIsolation, nil, sqlstore.Into(&name, &value))
	db.hasSnapshotIsolation.Store(value == "ON")
	return err
}

// create reads first, because an INSERT would wait for a transaction that has locked the row. That
// can still happen in a race, and that transaction may be waiting for us, so the wait is short.
func (db *database) create(c sqlstore.Conn, names []string) error {
	for {
		existing := map[string]int64{}
		if err := db.read(c, names, existing); err != nil || len(existing) == len(names) {
			return err
		}
		missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, ok := existing[name]; return ok })
		insert, _ := db.Bind(db.Store.InsertNew, db.args(sqlstore.Args{"rows": dialect.Raw("(name, last_number) VALUES {zeros}")}))
		_, _, err := c.Exec(db.TxCounter.ShortWaits, nil)
		if err == nil {
			_, _, err = c.Exec(insert, sqlstore.Args{"zeros": rowsOf(missing, nil)})
		}
		if !dialect.HasCode(err, db.TxCounter.LockTimeout) && !db.LostRace(err) {
			return err
		}
	}
}

func (db *database) remember(hasTable bool, created []string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.hasTable = hasTable; !hasTable || len(db.created) > maxCreated {
		clear(db.created)
	}
	for _, name := range created {
		db.created[name] = true
	}
}

func (db *database) args(args sqlstore.Args) sqlstore.Args {
	args["table"] = db.quoteDefaultTable()
	return args
}

func rowsOf(names []string, amounts map[string]int64) dialect.List {
	rows := make(dialect.List, len(names))
	for i, name := range names {
		rows[i] = dialect.List{name, amounts[name]}
	}
	return rows
}

func into(values map[string]int64) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var name string
		var value int64
		err := rows.Scan(&name, &value)
		values[name] = value
		return err
	}
}
