package gormcompat

import (
	"context"
	"database/sql"
	"errors"
)

// IsClosed does no I/O: a pool says that it is closed before it looks at the context.
func IsClosed(pool *sql.DB) bool {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := pool.Conn(ctx)
	return !errors.Is(err, context.Canceled)
}
