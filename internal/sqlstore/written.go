package sqlstore

import (
	"context"

	"github.com/gorm-idgen/idgen/strategies"
)

// This file is for counters that live in the database being written. Those cannot be lost without
// their rows, so it does not matter which server an address leads to.

// On returns a Conn over a connection of the application's.
func (d *DB) On(ctx context.Context, conn strategies.Executor) Conn {
	return Conn{DB: d, Context: ctx, conn: conn}
}

// RunUnvalidated is Run without the checks of the server.
func (d *DB) RunUnvalidated(ctx context.Context, work func(Conn) error) error {
	if d.Embedded {
		return d.runOnSQLite(ctx, nil, work)
	}
	return d.finishRequest(d.withConn(ctx, work))
}
