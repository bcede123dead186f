package sqlstore

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/gorm-idgen/idgen/strategies"
)

const (
	// maxPrepared is small, because a server allows only so many statements for all its clients together.
	maxPrepared = 16
	// After an error statements go as text for so long. The server or a proxy may refuse to prepare them.
	textAfterError = time.Minute
)

// statements are those that a pool keeps prepared. MySQL takes longer to parse ours than to run them.
type statements struct {
	mu       sync.Mutex // never held during I/O
	byText   map[string]*sql.Stmt
	failedAt time.Time
}

// RunPrepared is Run for the few statements that are sent again and again. Each of them may go
// over another connection, and none is retried.
func (d *DB) RunPrepared(ctx context.Context, tx strategies.Executor, work func(Conn) error) error {
	if !d.PreparesEachTime || d.maxIdle == 0 || !d.servers.isValidated.Load() {
		return d.Run(ctx, tx, work)
	}
	err := work(Conn{DB: d, Context: ctx, conn: d.pool, prepared: true})
	if err != nil {
		d.statements.mu.Lock()
		d.statements.failedAt = time.Now()
		d.statements.mu.Unlock()
		d.Reconnect()
	}
	return err
}

// prepare returns a prepared statement and its arguments, or nil if it must go as text.
func (c Conn) prepare(statement string, args Args) (*sql.Stmt, []any) {
	if !c.prepared {
		return nil, nil
	}
	s := &c.statements
	query, values := c.BindPrepared(statement, args)
	s.mu.Lock()
	known, full, failed := s.byText[query], len(s.byText) >= maxPrepared, time.Since(s.failedAt) < textAfterError
	s.mu.Unlock()
	if failed {
		return nil, nil
	} else if known != nil || full {
		return known, values
	}
	fresh, err := c.pool.PrepareContext(c.Context, query)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
		s.failedAt = time.Now()
	case s.byText[query] == nil:
		s.byText[query] = fresh
	default: // another caller was first
		go func() { _ = fresh.Close() }()
	}
	return s.byText[query], values
}
