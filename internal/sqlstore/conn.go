package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/strategies"
)

// Args gives the values of a statement's {named} parameters.
type Args = dialect.Args

// Conn is a connection for the length of one request.
type Conn struct {
	*DB
	Context  context.Context
	conn     strategies.Executor
	prepared bool // conn is the whole pool, and statements stay prepared
}

// Exec runs a statement. It returns the number of rows changed and, on MySQL, the insert id.
func (c Conn) Exec(statement string, args Args) (rows, id int64, err error) {
	var result sql.Result
	if prepared, values := c.prepare(statement, args); prepared != nil {
		result, err = prepared.ExecContext(c.Context, values...)
	} else {
		query, values := c.Bind(statement, args)
		result, err = c.conn.ExecContext(c.Context, query, values...)
	}
	if err != nil {
		return 0, 0, wrapPermissionError(err)
	}
	rows, err = result.RowsAffected()
	if err == nil && c.InsertID {
		id, err = result.LastInsertId()
	}
	return rows, id, err
}

// Query calls scan for each row of a query.
func (c Conn) Query(statement string, args Args, scan func(*sql.Rows) error) error {
	return c.read(statement, args, func(rows *sql.Rows) (err error) {
		for err == nil && rows.Next() {
			err = scan(rows)
		}
		return err
	})
}

func (c Conn) read(statement string, args Args, use func(*sql.Rows) error) (err error) {
	var rows *sql.Rows
	if prepared, values := c.prepare(statement, args); prepared != nil {
		rows, err = prepared.QueryContext(c.Context, values...)
	} else {
		query, values := c.Bind(statement, args)
		rows, err = c.conn.QueryContext(c.Context, query, values...)
	}
	if err != nil {
		return wrapPermissionError(err)
	}
	// A statement that commits by itself can still fail after its last row.
	return wrapPermissionError(errors.Join(use(rows), rows.Err(), rows.Close()))
}

// wrapPermissionError marks a missing privilege as an error that no retry can cure.
func wrapPermissionError(err error) error {
	if err == nil || !dialect.IsPermissionDenied(err) {
		return err
	}
	return fmt.Errorf("%w: the database account lacks a privilege: %w", strategies.ErrMisconfigured, err)
}

// Into returns a scan function for Query.
func Into(dst ...any) func(*sql.Rows) error {
	return func(rows *sql.Rows) error { return rows.Scan(dst...) }
}
