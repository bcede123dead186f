package txcounter

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

// The store's own connections are needed seldom, and there may be thousands of databases. So none stays
// open, and these limit how many are open at once.
const (
	maxConnectionsPerDatabase = 4
	maxConnections            = 64
)

// runOwn calls work on a new connection outside the caller's transaction.
func (db *database) runOwn(ctx context.Context, work func(sqlstore.Conn) error) error {
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(db.store.timeout.Load()))
		defer cancel()
	}
	if db.Embedded {
		return db.RunUnvalidated(ctx, work)
	}
	for _, slots := range []chan struct{}{db.connectionSlots, db.store.connectionSlots} {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return db.AddTimeoutHint(ctx.Err())
		}
	}
	temporary, err := sqlstore.Open(db.handle)
	if err != nil {
		return err
	}
	defer temporary.Close()
	return temporary.RunUnvalidated(ctx, func(c sqlstore.Conn) error {
		c.DB = db.DB // which remembers the tables that were present
		return work(c)
	})
}

// runForStatement calls work on the connection of stmt, since a pooler may have no second one. On MySQL a
// read there would fix the snapshot before the counters are locked, so it uses runOwn.
func (db *database) runForStatement(ctx context.Context, stmt *gorm.DB, work func(sqlstore.Conn) error) error {
	if db.NewRowsDeadlock {
		return db.runOwn(ctx, work)
	}
	return work(db.joinStatement(stmt))
}

func (db *database) joinStatement(stmt *gorm.DB) sqlstore.Conn {
	return db.On(stmt.Statement.Context, gormcompat.InnerPool(stmt.Statement.ConnPool))
}
