package maxkey

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
)

const (
	// maxWait is how long a create waits for a scan that its store has not asked for.
	maxWait = 2 * time.Second
	// maxConnectWait is how long a transaction waits for a scan to get a server connection from a pooler.
	maxConnectWait = 50 * time.Millisecond
	minBackoff     = time.Second
	maxBackoff     = time.Minute
)

// errNeedsCaller is the result of a scan that only a connection of the application's can make.
var errNeedsCaller = errors.New("the database can be read only on a connection that is in use")

// A queue scans one source in one database. The keys that arrive during a scan share the next one.
type queue struct {
	*database
	*source

	running, next *scanTask
	backoff       time.Duration // after the last scan, if that failed
	// connectingSince is set from the start of a scan until its database first answers.
	connectingSince atomic.Pointer[time.Time]
	isAccessChecked bool // CheckAccess has passed
}

// A scanTask is one read of a queue's tables.
type scanTask struct {
	keys      map[*Key]bool // pointers, since each database has a copy
	depth     Depth
	waitUntil time.Time // creates do not wait for it after that

	done    chan struct{} // what follows is valid once it is closed
	result  Result
	err     error
	endedAt time.Time
	retryAt time.Time
}

func (t *scanTask) isDone() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// getError returns nil while the task is not done.
func (t *scanTask) getError() error {
	if !t.isDone() {
		return nil
	}
	return t.err
}

// wait reports whether the task is done by the deadline.
func (t *scanTask) wait(ctx context.Context, deadline time.Time) bool {
	if timeout := time.Until(deadline); timeout > 0 && !t.isDone() {
		select {
		case <-t.done:
		case <-ctx.Done():
		case <-time.After(timeout):
		}
	}
	return t.isDone()
}

// enqueueLocked returns a task for key that starts after this call. A nil key only lists the tables.
func (q *queue) enqueueLocked(key *Key, depth Depth) *scanTask {
	scanner := q.set.scanner
	if err := scanner.ctx.Err(); err != nil {
		return newFinishedTask(err)
	}
	if q.next == nil {
		q.next = &scanTask{keys: map[*Key]bool{}, waitUntil: time.Now().Add(maxWait), done: make(chan struct{})}
		// Nobody waits for a database that has already failed, or made others wait in vain.
		if q.backoff > 0 || q.running != nil && time.Now().After(q.running.waitUntil) {
			q.next.waitUntil = time.Time{}
		}
	}
	task := q.next
	if key != nil {
		task.keys[key], task.depth = true, max(task.depth, depth)
	}
	if q.running == nil {
		q.scheduleLocked()
	}
	return task
}

// scheduleLocked puts q.next in line for a worker.
func (q *queue) scheduleLocked() {
	set := q.set
	q.running = q.next
	set.pending = append(set.pending, q)
	if set.workerCount < maxParallelScans {
		set.workerCount++
		set.scanner.workers.Go(set.runWorker)
	}
}

// runWorker runs pending tasks until there is none.
func (set *TableSet) runWorker() {
	set.scanner.mu.Lock()
	defer set.scanner.mu.Unlock()
	for len(set.pending) > 0 {
		q := set.pending[0]
		set.pending[0], set.pending = nil, set.pending[1:]
		q.runTaskLocked()
	}
	set.workerCount--
}

// runTaskLocked releases Scanner.mu during the scan.
func (q *queue) runTaskLocked() {
	scanner, task := q.set.scanner, q.running
	keys := make([]Key, 0, len(task.keys))
	for key := range task.keys {
		keys = append(keys, *key)
	}
	q.next, task.keys = nil, nil

	scanner.mu.Unlock()
	var result Result
	err := sql.ErrConnDone
	if !gormcompat.IsClosed(q.pool) {
		result, err = q.scanInBackground(keys, task.depth)
	}
	hasFailed, isClosed := err != nil && !errors.Is(err, errNeedsCaller), gormcompat.IsClosed(q.pool)
	if hasFailed {
		err = fmt.Errorf("reading the largest %s of the tables named like %s: %w", q.column.Name, q.baseName.Table, err)
	}
	if hasFailed && scanner.ctx.Err() == nil && !isClosed {
		scanner.logger.Warn("idgen: cannot scan the tables of a counter", "error", err)
	}
	scanner.mu.Lock()

	if isClosed {
		delete(scanner.databases, q.pool)
	}
	q.backoff = min(max(2*q.backoff, minBackoff), maxBackoff)
	task.result, task.err, task.endedAt, task.retryAt = result, err, time.Now(), time.Now().Add(q.backoff)
	if !hasFailed {
		q.backoff = 0
	}
	close(task.done)
	q.running = nil
	if q.next != nil {
		q.scheduleLocked()
	}
}

func (q *queue) scanInBackground(keys []Key, depth Depth) (result Result, err error) {
	scanner := q.set.scanner
	ctx, cancel := context.WithTimeout(scanner.ctx, scanTimeout)
	defer cancel()
	q.connectingSince.Store(new(time.Now()))
	defer q.connectingSince.Store(nil)
	scan := func(conn catalog.Conn) error {
		tables, err := q.listTables(conn, keys)
		q.connectingSince.Store(nil)
		if err == nil {
			result, err = q.scanTables(tables, keys, depth)
		}
		return err
	}
	err = RunOnOwnConnection(ctx, q.pool, q.dialector, func(conn catalog.Conn) error {
		isInMemory, err := conn.IsInMemory()
		if err != nil {
			return err
		}
		if !isInMemory {
			return scan(conn)
		}
		scanner.borrowMu.Lock()
		defer scanner.borrowMu.Unlock()
		if q.pool.Stats().Idle == 0 {
			return errNeedsCaller
		}
		return runOnConnection(ctx, q.pool, q.dialector, scan)
	})
	return result, err
}

// isStarved waits until the task is done, and reports whether a scan of q has meanwhile found no server
// connection. Behind a pooler, the transactions that wait for the task may hold them all.
func (q *queue) isStarved(ctx context.Context, task *scanTask) bool {
	for {
		if since := q.connectingSince.Load(); since != nil && time.Since(*since) > maxConnectWait {
			return true
		}
		if task.wait(ctx, time.Now().Add(maxConnectWait/4)) || ctx.Err() != nil || time.Now().After(task.waitUntil) {
			return false
		}
	}
}

// scanTables reads for all callers, so it leaves out the tables whose rows depend on the session.
func (s *source) scanTables(tables Tables, keys []Key, depth Depth) (Result, error) {
	unfiltered := tables.excludeFiltered()
	if len(unfiltered.siblings) < len(tables.siblings) {
		s.set.HasRowFilter.Store(true)
	}
	s.set.scanner.warnInsertOnly(tables)
	result, err := unfiltered.FindMaxKeys(keys, depth)
	if s.column.IsGapless {
		result.Skipped = cmp.Or(result.Skipped, tables.requireSelectOrStart())
	}
	return result, err
}
