package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/strategies"
)

// Conn sends SQL straight to a pool: no callback may send it to a replica, and no scope or soft
// delete may hide a row.
type Conn struct {
	// Dialect is nil for a database that idgen does not know. SQL is then the standard's.
	Dialect *dialect.Dialect
	SQL     *dialect.TableSQL

	pool gorm.ConnPool
	stmt *gorm.Statement // gives the context, the quoting and the current table
}

// Connect returns a Conn over a pool of the dialector's kind.
func Connect(ctx context.Context, dialector gorm.Dialector, pool gorm.ConnPool) Conn {
	return newConn(&gorm.Statement{DB: &gorm.DB{Config: &gorm.Config{Dialector: dialector}}, Context: ctx}, pool)
}

func newConn(stmt *gorm.Statement, pool gorm.ConnPool) Conn {
	c := Conn{Dialect: dialect.Named(stmt.Name()), SQL: &dialect.StandardTables, pool: pool, stmt: stmt}
	if c.Dialect != nil {
		c.SQL = &c.Dialect.Tables
	}
	return c
}

// Embedded reports whether the database is in this process and has one writer at a time.
func (c Conn) Embedded() bool { return c.Dialect != nil && c.Dialect.Embedded }

// ListSize is the most values that one query asks about.
const ListSize = 5000

// Args are the named parameters of a statement: values, columns, tables and expressions.
type Args = map[string]any

// Bind gives a statement its parameters.
func Bind(statement string, args Args) clause.Expression {
	return clause.NamedExpr{SQL: statement, Vars: []any{args}}
}

// Join puts a separator between columns or expressions.
func Join[T any](parts []T, separator string) clause.Expression {
	joined := clause.Expr{SQL: strings.TrimPrefix(strings.Repeat(separator+"?", len(parts)), separator)}
	for _, part := range parts {
		joined.Vars = append(joined.Vars, part)
	}
	return joined
}

// Literal writes a number into the SQL itself, where a parameter would have no type.
func Literal[N int | int64](n N) clause.Expression {
	return clause.Expr{SQL: strconv.FormatInt(int64(n), 10)}
}

// Build returns the text and the arguments of an expression.
func (c Conn) Build(expression clause.Expression) (string, []any) {
	stmt := gorm.Statement{DB: &gorm.DB{Config: c.stmt.Config}, Table: c.stmt.Table, TableExpr: c.stmt.TableExpr, Schema: c.stmt.Schema, Context: c.stmt.Context}
	stmt.Statement = &stmt
	expression.Build(&stmt)
	return stmt.SQL.String(), stmt.Vars
}

// Query calls read for each row of the result.
func (c Conn) Query(query clause.Expression, read func(*sql.Rows) error) error {
	text, args := c.Build(query)
	rows, err := c.pool.QueryContext(c.stmt.Context, text, args...)
	if err != nil {
		return c.wrapAccessError(err)
	}
	for err == nil && rows.Next() {
		err = read(rows)
	}
	return errors.Join(err, rows.Err(), rows.Close())
}

func (c Conn) wrapAccessError(err error) error {
	if slices.ContainsFunc(c.SQL.AccessDenied, func(code string) bool { return dialect.HasCode(err, code) }) {
		return fmt.Errorf("%w: %w: %w", strategies.ErrUnavailable, strategies.ErrMisconfigured, err)
	}
	return err
}

// RunWithSharedLock calls run with a lookup that also sees rows newer than the snapshot.
func (c Conn) RunWithSharedLock(run func(lookup string) error) error {
	if c.SQL.LookupForShare == "" {
		return run(c.SQL.Lookup)
	}
	err := run(c.SQL.LookupForShare)
	// Any other error may have ended the transaction, which a second read would hide.
	if dialect.HasCode(err, c.SQL.NoSharedLocks) {
		return run(c.SQL.LookupForUpdate)
	}
	return err
}

// A record is one row from the catalog, by its columns' names in lower case.
type record map[string]string

func (c Conn) records(statement string, args Args) (records []record, err error) {
	err = c.Query(Bind(statement, args), func(rows *sql.Rows) error {
		names, err := rows.Columns()
		values, cells := make([]sql.NullString, len(names)), make([]any, len(names))
		for i := range cells {
			cells[i] = &values[i]
		}
		err = errors.Join(err, rows.Scan(cells...))
		found := record{}
		for i, name := range names {
			found[strings.ToLower(name)] = values[i].String
		}
		records = append(records, found)
		return err
	})
	return records, err
}

// GetLikeOperator returns the operator that matches a pattern as the column compares text.
func (c Conn) GetLikeOperator(column Column) clause.Expression {
	if c.Dialect == dialect.Postgres && column.IgnoresCase() {
		return rawSQL("ILIKE")
	}
	return rawSQL("LIKE")
}
