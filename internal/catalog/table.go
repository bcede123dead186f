// Package catalog reads the columns and indexes of the user's tables.
package catalog

import (
	"database/sql"
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/gormcompat"
)

// Table is the table that a statement inserts into, on that statement's connection.
type Table struct {
	Conn
	db    *gorm.DB
	model *schema.Schema
	known *Known
}

// Known is what the process has learned about one table. No lock is held during a read, so callers
// that come together each read for themselves: a shared read could wait for a connection that one
// of them holds.
type Known struct{ layout atomic.Pointer[Layout] }

// InvalidateLayout follows a failed INSERT: the table may have gained indexes or other columns.
func (k *Known) InvalidateLayout() { k.layout.Store(nil) }

// ID tells tables apart.
type ID struct {
	Pool *sql.DB // nil behind a wrapper that hides it
	name string
}

// IDOf identifies the table that db's statement inserts into.
func IDOf(db *gorm.DB) ID {
	pool, _ := db.DB()
	name, expr := target(db.Statement).Name, db.Statement.TableExpr
	switch {
	case name != clause.CurrentTable:
		return ID{pool, name}
	case expr == nil:
		return ID{pool, db.Statement.Table}
	case len(expr.Vars) == 0:
		return ID{pool, expr.SQL}
	}
	return ID{pool, db.Explain(expr.SQL, expr.Vars...)}
}

// Of returns the table that db's statement inserts into. It is valid until the statement moves to
// another connection, as at BEGIN.
func Of(db *gorm.DB, model *schema.Schema, known *Known) *Table {
	pool := db.Statement.ConnPool
	switch prepared := pool.(type) { // our statements are not worth keeping
	case *gorm.PreparedStmtDB:
		pool = prepared.ConnPool
	case *gorm.PreparedStmtTX:
		pool = prepared.Tx
	}
	return &Table{newConn(db.Statement, pool), db, model, known}
}

func target(stmt *gorm.Statement) clause.Table {
	if insert, ok := stmt.Clauses["INSERT"].Expression.(clause.Insert); ok && insert.Table.Name != "" {
		return clause.Table{Name: insert.Table.Name, Raw: insert.Table.Raw}
	}
	return clause.Table{Name: clause.CurrentTable}
}

// Name returns the table's name.
func (t *Table) Name() Name { return ParseName(t.quoted()) }

func (t *Table) quoted() string {
	text, _ := t.Build(gorm.Expr("?", target(t.stmt)))
	return text
}

// Rewritten reports whether a plugin such as gorm.io/sharding may be rewriting the SQL.
func (t *Table) Rewritten() bool {
	switch t.pool.(type) {
	case *sql.DB, *sql.Tx, *sql.Conn:
		return false
	}
	_, err := t.db.DB()
	return err != nil
}

// InTransaction reports whether the statement is in a transaction.
func (t *Table) InTransaction() bool { return gormcompat.InTransaction(t.pool) }

// Lookup runs one of the dialect's lookups, and calls read for each row that it finds.
func (t *Table) Lookup(lookup string, columns []any, condition clause.Expression, read func(*sql.Rows) error) error {
	t.TakeWriteLock()
	return t.Query(Bind(lookup, Args{"columns": Join(columns, ", "), "table": target(t.stmt), "condition": condition}), read)
}

// TakeWriteLock takes the lock that the INSERT needs anyway, while that is still possible.
func (t *Table) TakeWriteLock() {
	if t.SQL.TakeWriteLock != "" && t.InTransaction() {
		_ = t.exec(t.SQL.TakeWriteLock) // the INSERT reports what is wrong
	}
}

// exec goes around plugins: gorm.io/sharding refuses savepoints, and panics when an Exec fails.
func (t *Table) exec(statement string) error {
	text, args := t.Build(Bind(statement, Args{"table": target(t.stmt)}))
	_, err := gormcompat.InnerPool(t.pool).ExecContext(t.stmt.Context, text, args...)
	return err
}

// Try runs reads that the create can do without, and reports whether they worked. It returns an
// error only if the statement cannot go on.
func (t *Table) Try(reads func() error) (bool, error) {
	t.TakeWriteLock()
	hasSavepoint := t.SQL.Savepoint != "" && t.InTransaction() && t.exec(t.SQL.Savepoint) == nil
	readErr := reads()
	if readErr != nil && t.stmt.Context.Err() != nil {
		return false, readErr
	}
	if readErr != nil && hasSavepoint && t.hasLostTransaction(readErr) {
		return false, readErr
	}
	if hasSavepoint && t.SQL.Release != "" {
		return readErr == nil, t.exec(t.SQL.Release)
	}
	return readErr == nil, nil
}

// hasLostTransaction rolls back to the savepoint of Try, and reports whether readErr has ended the
// whole transaction.
func (t *Table) hasLostTransaction(readErr error) bool {
	// After DDL a MySQL session has no savepoints, although the transaction did not fail.
	return t.exec(t.SQL.Rollback) != nil && !t.Dialect.MissingTable(readErr)
}

// Unwrapped returns the statement's connection without the plugins around it.
func (t *Table) Unwrapped() Conn { return newConn(t.stmt, gormcompat.InnerPool(t.pool)) }

// FindPool returns the pool behind the statement's connection, or nil if a wrapper hides it.
func (t *Table) FindPool() *sql.DB { return gormcompat.PoolOf(t.db.Statement.ConnPool) }
