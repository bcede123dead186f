package sqlstore

import (
	"context"
	"os"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/strategies"
)

// SQLite has one writer. So if the store is the database being written, it must count on the
// connection of the statement that needs the keys, inside that statement's transaction.

// joinedStatement is the strategies.Request.Tx of a statement that writes to an SQLite store.
type joinedStatement struct {
	strategies.Executor
	stmt *gorm.DB
}

// JoinTransaction returns the connection of stmt if stmt writes to one of dbs and that is an SQLite
// database. Otherwise it returns nil.
func JoinTransaction(stmt *gorm.DB, dbs ...*DB) strategies.Executor {
	if !slices.ContainsFunc(dbs, func(d *DB) bool { return d.IsWrittenBy(stmt) }) {
		return nil
	}
	return joinedStatement{Executor: stmt.Statement.ConnPool, stmt: stmt}
}

// IsInTransaction reports whether tx is from JoinTransaction, for a statement that is in a transaction.
func IsInTransaction(tx strategies.Executor) bool {
	joined, _ := tx.(joinedStatement)
	_, isTransaction := joined.Executor.(gorm.TxCommitter)
	return isTransaction
}

func (d *DB) runOnSQLite(ctx context.Context, tx strategies.Executor, work func(Conn) error) error {
	if joined, isJoined := tx.(joinedStatement); isJoined && d.IsWrittenBy(joined.stmt) {
		return work(d.On(ctx, joined.Executor))
	}
	// One at a time, since a second connection to ":memory:" would be another database.
	return d.inTurn(ctx, func() error { return d.withConn(ctx, work) })
}

func sqliteAccess(dsn string) strategies.Access {
	if strings.Contains(dsn, ":memory:") || strings.Contains(dsn, "mode=memory") {
		return strategies.InMemory
	}
	return strategies.Embedded
}

// IsWrittenBy reports whether d is an SQLite database and stmt writes to it.
func (d *DB) IsWrittenBy(stmt *gorm.DB) bool {
	if !d.Embedded || dialect.Named(stmt.Name()) != d.Dialect {
		return false
	}
	root, _ := gormcompat.RootPool(stmt)
	if routed, err := stmt.DB(); err == nil && routed != root { // by dbresolver
		return routed == d.pool
	}
	dsn := gormcompat.DSN(stmt.Dialector)
	sameMemory := dsn == d.dsn && strings.Contains(dsn, "cache=shared")
	return root == d.pool || sameMemory || os.SameFile(sqliteFile(dsn), sqliteFile(d.dsn))
}

func sqliteFile(dsn string) os.FileInfo {
	path, _, _ := strings.Cut(strings.TrimPrefix(dsn, "file:"), "?")
	info, _ := os.Stat(path) // nil equals no file
	return info
}
