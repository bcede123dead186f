package maxkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/strategies"
)

// maxLossScanAge is how long a scan that has outlasted its caller serves the next attempt.
const maxLossScanAge = 10 * time.Second

// Tracker collects the scans of one counter. It implements allocator.Scanner.
type Tracker struct {
	// IsCurrentPeriod is passed on in strategies.Scan.
	IsCurrentPeriod atomic.Bool

	set       *TableSet
	key       Key
	maxKey    atomic.Int64
	epoch     atomic.Int64
	isPartial atomic.Bool // a sample may have missed the largest key
	// completeVersion is Scanner.version if every table has been read.
	completeVersion atomic.Int64

	// Scanner.mu guards what follows.
	startedVersion int64
	tasks          map[*queue]*scanTask // unfinished or failed
	lossTasks      map[*queue]*scanTask // whose result the store has not had
	spellings      []string
	skipped        error // see Result.Skipped
}

// NewTracker returns the tracker of a counter that nothing has been read for.
func (set *TableSet) NewTracker(key Key) *Tracker {
	t := &Tracker{set: set, key: key}
	t.epoch.Store(set.scanner.lastEpoch.Add(1))
	return t
}

// Epoch grows when the store may have lost the counter, which outdates the scans that callers have
// made on their own connections. It is positive, and no two trackers have the same.
func (t *Tracker) Epoch() int64 { return t.epoch.Load() }

// MaxKey returns the largest key that has been found so far.
func (t *Tracker) MaxKey() int64 { return t.maxKey.Load() }

// IsComplete reports whether Check has nothing to do.
func (t *Tracker) IsComplete() bool { return t.completeVersion.Load() == t.set.scanner.version.Load() }

// ListSpellings returns the stored spellings of the scope that have been found so far.
func (t *Tracker) ListSpellings() []string {
	t.set.scanner.mu.Lock()
	defer t.set.scanner.mu.Unlock()
	return slices.Clone(t.spellings)
}

// Caller is the statement for which Check runs.
type Caller struct {
	Table *catalog.Table
	// IsNested says that it is in a transaction of the application's, which may have locked tables.
	IsNested bool
}

// Check samples the tables that the trackers have not read yet. A database that fails or is slow is
// left to the background. caller may be nil.
func (set *TableSet) Check(ctx context.Context, trackers []*Tracker, caller *Caller) error {
	scanner := set.scanner
	scanner.mu.Lock()
	var own *database
	if caller != nil {
		own = scanner.databases[caller.Table.FindPool()]
	}
	isEmbedded := own != nil && caller.Table.Embedded()
	ownKeys, ownTasks := map[*queue][]Key{}, map[*queue]*scanTask{}
	for _, t := range trackers {
		t.collectLocked()
		for _, q := range t.listUnreadLocked(false) {
			if isEmbedded && q.database == own { // another connection would find it locked, or in memory not at all
				t.tasks[q] = newFinishedTask(errNeedsCaller)
			} else {
				t.tasks[q] = q.enqueueLocked(&t.key, Sample)
			}
		}
		for q, task := range t.tasks {
			if q.database == own && (isEmbedded || caller.Table.InTransaction() && (!task.isDone() || task.err != nil)) {
				ownKeys[q], ownTasks[q] = append(ownKeys[q], t.key), task
			}
		}
	}
	scanner.mu.Unlock()

	if err := set.scanOnCaller(ctx, caller, ownKeys, ownTasks, trackers); err != nil {
		return err
	}
	for _, t := range trackers {
		t.wait(ctx, func(task *scanTask) time.Time { return task.waitUntil })
	}
	return ctx.Err()
}

func newFinishedTask(err error) *scanTask {
	task := &scanTask{err: err, done: make(chan struct{})}
	close(task.done)
	return task
}

// scanOnCaller reads on the statement's connection if its transaction keeps others from reading: by a
// lock, or by holding a pooler's last connection.
func (set *TableSet) scanOnCaller(ctx context.Context, caller *Caller, keys map[*queue][]Key, tasks map[*queue]*scanTask, trackers []*Tracker) (err error) {
	if len(keys) == 0 {
		return nil
	}
	isLocked := caller.Table.Embedded()
	if !isLocked && caller.IsNested {
		if isLocked, err = caller.Table.Unwrapped().HoldsExclusiveLock(); err != nil {
			return err
		}
	}
	for q, queueKeys := range keys {
		// On MySQL the read would fix the transaction's snapshot.
		if !isLocked && (caller.Table.Dialect != dialect.Postgres || !q.isStarved(ctx, tasks[q]) && tasks[q].getError() == nil) {
			continue
		}
		task := newFinishedTask(nil)
		isRead, err := caller.Table.Try(func() error {
			tables, err := q.listTables(caller.Table.Unwrapped(), queueKeys)
			if err == nil {
				task.result, err = q.scanTables(tables, queueKeys, Full)
			}
			return err
		})
		if err != nil {
			return err
		}
		scanned := make(map[Key]bool, len(queueKeys))
		for _, key := range queueKeys {
			scanned[key] = isRead
		}
		set.scanner.mu.Lock()
		for _, t := range trackers {
			if scanned[t.key] && t.tasks[q] != nil {
				t.tasks[q] = task
			}
		}
		set.scanner.mu.Unlock()
	}
	return nil
}

// GetCompletedScan implements allocator.Scanner.
func (t *Tracker) GetCompletedScan() *strategies.Scan {
	t.set.scanner.mu.Lock()
	defer t.set.scanner.mu.Unlock()
	if !t.IsComplete() || t.isPartial.Load() || t.skipped != nil {
		return nil
	}
	return &strategies.Scan{MaxKey: t.MaxKey()}
}

// Scan implements allocator.Scanner. The store relies on the answer, so it reads all rows.
func (t *Tracker) Scan(ctx context.Context, afterLoss bool) strategies.Scan {
	// A request is tried twice, and its caller should then still be there to learn the cause.
	deadline := time.Now().Add(maxWait)
	if requestDeadline, hasDeadline := ctx.Deadline(); hasDeadline {
		deadline = time.Now().Add(time.Until(requestDeadline) / 5 * 2)
	}
	getDeadline := func(*scanTask) time.Time { return deadline }
	if afterLoss {
		t.epoch.Store(t.set.scanner.lastEpoch.Add(1))
	}
	t.startFullScan(afterLoss)
	t.wait(ctx, getDeadline)
	if t.isPartial.Load() { // a sample was under way
		t.startFullScan(false)
		t.wait(ctx, getDeadline)
	}
	scan, skipped := t.finishScan(afterLoss)
	// Hidden rows can be of any period, so the store's rule for a new period decides about them.
	if scan.Err == nil && !errors.Is(skipped, ErrHiddenRows) {
		skipped = t.set.CheckSkipped(ctx, nil, skipped, nil)
	}
	scan.Err = cmp.Or(scan.Err, skipped)
	return scan
}

func (t *Tracker) finishScan(afterLoss bool) (scan strategies.Scan, skipped error) {
	t.set.scanner.mu.Lock()
	defer t.set.scanner.mu.Unlock()
	t.collectLocked()
	scan = strategies.Scan{MaxKey: t.MaxKey(), AfterLoss: afterLoss, IsCurrentPeriod: t.IsCurrentPeriod.Load()}
	for q, task := range t.tasks {
		if !task.isDone() {
			scan.Err = cmp.Or(scan.Err, fmt.Errorf("reading the largest %s of the tables named like %s: a database has not answered yet, as when the table is large or open transactions hold all connections of its pooler: %w", q.column.Name, q.baseName.Table, context.DeadlineExceeded))
		} else if !errors.Is(task.err, errNeedsCaller) {
			scan.Err = cmp.Or(scan.Err, task.err)
		}
	}
	if afterLoss {
		maps.DeleteFunc(t.lossTasks, func(_ *queue, task *scanTask) bool { return task.isDone() })
	}
	return scan, t.skipped
}

func (t *Tracker) startFullScan(afterLoss bool) {
	t.set.scanner.mu.Lock()
	defer t.set.scanner.mu.Unlock()
	t.set.scanner.deleteClosedLocked()
	t.collectLocked()
	if t.isPartial.Swap(false) || afterLoss || t.skipped != nil { // the rights may have been granted since
		t.startedVersion, t.skipped = 0, nil
	}
	for _, q := range t.listUnreadLocked(true) {
		// A scan that has outlasted its caller serves the next one, or a large table would never be read.
		task := t.lossTasks[q]
		if !afterLoss || task == nil || task.isDone() && (task.err != nil || time.Since(task.endedAt) > maxLossScanAge) {
			task = q.enqueueLocked(&t.key, Full)
		}
		t.tasks[q] = task
		if afterLoss {
			t.lossTasks[q] = task
		}
	}
}

// listUnreadLocked returns the queues that are new to the tracker, and those to try again.
func (t *Tracker) listUnreadLocked(ignoresBackoff bool) []*queue {
	if t.tasks == nil {
		t.tasks, t.lossTasks = map[*queue]*scanTask{}, map[*queue]*scanTask{}
	}
	queues := t.set.listQueuesLocked(t.startedVersion)
	t.startedVersion = t.set.scanner.version.Load()
	t.completeVersion.Store(0)
	for q, task := range t.tasks {
		if task.isDone() && (ignoresBackoff || time.Now().After(task.retryAt)) {
			queues = append(queues, q)
		}
	}
	return queues
}

// wait waits for each task until its deadline, and collects the results.
func (t *Tracker) wait(ctx context.Context, getDeadline func(*scanTask) time.Time) {
	t.set.scanner.mu.Lock()
	tasks := slices.Collect(maps.Values(t.tasks))
	t.set.scanner.mu.Unlock()
	for _, task := range tasks {
		task.wait(ctx, getDeadline(task))
	}
	t.set.scanner.mu.Lock()
	defer t.set.scanner.mu.Unlock()
	t.collectLocked()
}

// collectLocked takes the results of the finished tasks, and keeps only those that have failed.
func (t *Tracker) collectLocked() {
	for q, task := range t.tasks {
		if t.set.scanner.databases[q.pool] != q.database { // it was closed
			delete(t.tasks, q)
			delete(t.lossTasks, q)
			continue
		}
		if !task.isDone() {
			continue
		}
		t.maxKey.Store(max(t.MaxKey(), task.result.MaxKeys[t.key]))
		if task.err != nil {
			continue
		}
		t.spellings = append(t.spellings, task.result.Spellings[t.key]...)
		t.skipped = cmp.Or(t.skipped, task.result.Skipped)
		if task.result.IsPartial {
			t.isPartial.Store(true)
		}
		delete(t.tasks, q)
	}
	if len(t.tasks) == 0 && len(t.lossTasks) == 0 {
		t.tasks, t.lossTasks = nil, nil // a map keeps the memory of its largest size
	}
	if len(t.tasks) == 0 {
		t.completeVersion.Store(t.startedVersion)
	}
}
