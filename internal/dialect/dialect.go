// Package dialect is the one place for what differs between databases.
package dialect

import (
	"errors"
	"net"
	"slices"
	"strings"
)

// Dialect is the SQL of one kind of database.
type Dialect struct {
	// Store and TxCounter are for idgen's own tables, and Tables for the user's.
	Store     StoreSQL
	TxCounter TxCounterSQL
	Tables    TableSQL

	// Embedded is a database in this process, with one writer at a time. idgen then works on the
	// application's connections, and a rollback takes its counters back too.
	Embedded bool
	// InsertID is a database without RETURNING. A statement hands back one value as its insert id,
	// which is also what a ticket table needs.
	InsertID bool
	// NewRowsDeadlock is a database on which transactions that wait for a new row deadlock if its
	// INSERT is rolled back.
	NewRowsDeadlock bool
	// PreparesEachTime is a database whose driver spends a round trip on preparing each statement
	// that has parameters, and keeps none.
	PreparesEachTime bool

	quote        string
	missingTable string // for HasCode
}

// The databases that idgen knows. MySQL includes MariaDB.
var (
	MySQL = &Dialect{
		Store: mysqlStore, TxCounter: mysqlTxCounter, Tables: mysqlTables,
		InsertID: true, NewRowsDeadlock: true, PreparesEachTime: true, quote: "`", missingTable: "Error 1146",
	}
	Postgres = &Dialect{
		Store: postgresStore, TxCounter: postgresTxCounter, Tables: postgresTables,
		quote: `"`, missingTable: "42P01",
	}
	SQLite = &Dialect{
		Store: sqliteStore, TxCounter: sqliteTxCounter, Tables: sqliteTables,
		Embedded: true, quote: `"`, missingTable: "no such table",
	}

	byName = map[string]*Dialect{"mysql": MySQL, "postgres": Postgres, "sqlite": SQLite, "sqlite3": SQLite}
)

// Named returns the dialect of a GORM dialector's name, or nil if idgen does not know it.
func Named(name string) *Dialect { return byName[name] }

// Quote makes one name safe to put into SQL.
func (d *Dialect) Quote(name string) string {
	return d.quote + strings.ReplaceAll(name, d.quote, d.quote+d.quote) + d.quote
}

// MissingTable reports whether err says that a table does not exist.
func (d *Dialect) MissingTable(err error) bool { return HasCode(err, d.missingTable) }

// rejectedCommitCodes are a serialization failure, the violation of a deferred foreign key or unique
// constraint, and the messages of pgx and lib/pq for a transaction that had already failed.
var rejectedCommitCodes = []string{"40001", "23503", "23505", "resulted in rollback", "in a failed transaction"}

// IsRejectedCommit reports whether the error of a COMMIT proves that the transaction rolled back.
func IsRejectedCommit(err error) bool { return hasServerCode(err, rejectedCommitCodes) }

func hasServerCode(err error, codes []string) bool {
	_, isNetworkError := errors.AsType[*net.OpError](err) // its text contains port numbers
	return !isNetworkError && slices.ContainsFunc(codes, func(code string) bool { return HasCode(err, code) })
}

// permissionDeniedCodes are PostgreSQL's insufficient_privilege, and MySQL's errors for a database, a
// table, a column and a global privilege.
var permissionDeniedCodes = []string{"42501", "Error 1044", "Error 1142", "Error 1143", "Error 1227"}

// IsPermissionDenied reports whether err says that the account lacks a privilege.
func IsPermissionDenied(err error) bool { return hasServerCode(err, permissionDeniedCodes) }

// HasCode looks for code in the SQLSTATE of a PostgreSQL driver's error, or in the text of another.
func HasCode(err error, code string) bool {
	if coded, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return coded.SQLState() == code
	}
	return err != nil && strings.Contains(err.Error(), code)
}
