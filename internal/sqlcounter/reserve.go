package sqlcounter

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	// snapshotTTL is the time after which a client reads the row again, to follow its step.
	snapshotTTL = time.Minute
	// A client that reserves more often than tableIdentityTTL finds any loaded dump below its own
	// high-water mark. After a longer pause it reads the table's identity first, unless the write can check that.
	tableIdentityTTL = 50 * time.Millisecond
	// maxSharedRounds is the rounds in which a batch shares its writes. A shared write fails if any of
	// its counters has moved, so after that each gets its own, which no competitor can make fail.
	maxSharedRounds = 4
	// maxStalledRounds limits the rounds of a reservation that no competitor explains.
	maxStalledRounds = 10
)

// A reservation is the progress of one request on one counter.
type reservation struct {
	*counter
	request      counterRequest
	committedEnd int64 // lastCommitted before the snapshot was read
	snapshot     counterSnapshot
	plan         Plan

	stalledRounds int
	isDone        bool
	result        backend.Result
}

func (k *counter) newReservation(req strategies.Request, expected partition.Partition, highWaterMark int64) *reservation {
	if k.db.Embedded {
		// Here a counter goes back when a transaction is rolled back, which loses nothing.
		req.Floor = max(req.Floor, highWaterMark)
		highWaterMark = 0
	}
	return &reservation{counter: k, committedEnd: k.lastCommitted.Load(), request: counterRequest{
		Request: req, partition: expected, highWaterMark: highWaterMark, previous: k.lastSnapshot.Load(),
		defaultStep: k.defaultStep, minSkip: k.minSkip,
	}}
}

// Advance implements partition.Store. It is a batch of one.
func (k *counter) Advance(ctx context.Context, req strategies.Request, expected partition.Partition, highWaterMark int64) (strategies.Block, error) {
	r := k.newReservation(req, expected, highWaterMark)
	k.reserve(ctx, []*reservation{r})
	return r.result.Block, r.result.Err
}

// reserve sets the result of each reservation. They must be for different counters of s.
func (s *server) reserve(ctx context.Context, batch []*reservation) {
	// Clients that take locks in one order do not deadlock.
	slices.SortFunc(batch, func(a, b *reservation) int { return strings.Compare(a.name, b.name) })
	err := s.advanceFromCache(ctx, selectWhere(batch, (*reservation).planFromCache))
	if err == nil && len(selectPending(batch)) > 0 {
		err = s.db.Run(ctx, batch[0].request.Tx, func(c sqlstore.Conn) error { return s.runRounds(c, batch) })
	}
	for _, r := range selectPending(batch) {
		r.fail(err)
	}
}

// planFromCache reports whether the counter's last snapshot allows a plain advance, and then plans that.
func (r *reservation) planFromCache() bool {
	cached := r.request.previous
	if cached == nil || cached.invalidatedEnd > 0 || r.request.Count == 0 || time.Since(cached.readAt) > snapshotTTL {
		return false
	}
	plan, isUsable := planFromCache(r.request)
	if isUsable {
		r.snapshot, r.plan = *cached, plan
		r.snapshot.value = max(cached.value, r.request.highWaterMark)
	}
	return isUsable
}

// advanceFromCache tries the reservations of group in one statement.
func (s *server) advanceFromCache(ctx context.Context, group []*reservation) error {
	if len(group) == 0 {
		return nil
	}
	run := s.db.RunPrepared
	if len(group) > 1 { // whose statement has too many forms to stay prepared
		run = s.db.Run
	}
	return run(ctx, group[0].request.Tx, func(c sqlstore.Conn) error {
		isIdle := func(r *reservation) bool {
			lastUse := r.lastUse.Load()
			return lastUse == nil || time.Since(*lastUse) >= tableIdentityTTL
		}
		if c.Store.SameTable == "" && slices.ContainsFunc(group, isIdle) {
			table, err := c.ReadTableIdentity(group[0].snapshot.generation.Server, group[0].listTables()...)
			if err != nil || slices.ContainsFunc(group, func(r *reservation) bool { return table.IsRecreatedSince(r.snapshot.generation.Table) }) {
				return nil //nolint:nilerr // the read that follows reports a lasting error
			}
		}
		err := s.advanceCounters(c, group)
		// The table may have been dropped, or Galera have preferred another node's statement.
		if c.MissingTable(err) || c.LostRace(err) {
			return nil
		}
		return err
	})
}

// runRounds reads, plans and writes until every reservation is done. A write whose conditions fail
// leaves its reservations to the next round.
func (s *server) runRounds(c sqlstore.Conn, batch []*reservation) error {
	for round := 0; ; round++ {
		pending := selectPending(batch)
		if len(pending) == 0 {
			return nil
		}
		writeSize := len(pending)
		if round >= maxSharedRounds {
			writeSize = 1
		}
		if err := s.readSnapshots(c, pending); err != nil {
			return err
		}
		for _, r := range pending {
			r.planRound()
			if r.stalledRounds > maxStalledRounds {
				return sqlstore.ErrReadWriteSplit // the writes keep missing the row that was just read
			}
		}
		if err := s.createCounters(c, selectAction(pending, actionCreate)); err != nil {
			return err
		}
		if err := s.recoverCounters(c, pending, writeSize); err != nil {
			return err
		}
		for group := range slices.Chunk(selectAction(pending, actionAdvance), writeSize) {
			if err := s.advanceCounters(c, group); err != nil {
				return err
			}
		}
		var delay time.Duration
		for _, r := range selectAction(pending, actionWait) {
			delay = max(delay, r.plan.delay)
		}
		if err := backend.Sleep(c.Context, delay); err != nil {
			return err
		}
	}
}

// planRound plans by a snapshot that has just been read.
func (r *reservation) planRound() {
	// A value above maxValue shows that competitors took the numbers near a limit.
	isUnexplainedMiss := r.plan.action == actionAdvance && r.snapshot.value <= r.plan.update.maxValue
	r.detectLoss()
	r.planNextStep()
	if isUnexplainedMiss || r.plan.action == actionCreate || r.plan.action == actionRecover {
		r.stalledRounds++
	}
}

func (r *reservation) planNextStep() {
	var err error
	r.plan, err = PlanReservation(r.snapshot, r.request)
	if err != nil {
		r.fail(err)
	}
	r.addWarning(r.plan.warning)
	if r.plan.action == actionAdvance || r.plan.action == actionWait {
		r.saveSnapshot()
	}
}

// saveSnapshot keeps a snapshot that needs no recovery, for later plans.
func (r *reservation) saveSnapshot() {
	r.request.previous = new(r.snapshot)
	r.lastSnapshot.Store(r.request.previous)
}

// createCounters inserts missing counters above the keys in the tables. The next read finds them,
// or the rows of a client that was first.
func (s *server) createCounters(c sqlstore.Conn, batch []*reservation) error {
	var rows []namedRow
	for _, r := range batch {
		isDeleted := r.snapshot.metadata.exists || r.request.previous != nil
		scan, err := r.request.RequireScan(isDeleted)
		if !r.snapshot.keyColumn.isUnique {
			err = fmt.Errorf("%w: %s has no row whose biz_type is %s, and two clients could both add one (insert it, or make biz_type unique)",
				strategies.ErrMisconfigured, s.table.Name, r.name)
		}
		if err != nil {
			r.fail(err)
			continue
		}
		// Rows of the current period are newer than the counter of an earlier one, so they were numbered
		// by this store. An unreadable table cannot hold any unless the store has lost this counter.
		var earlierPeriod *counterSnapshot
		if scan.Err != nil && scan.IsCurrentPeriod && !isDeleted {
			earlierPeriod, err = s.readEarlierPeriod(c, r)
			if err != nil {
				return err
			}
		}
		// On SQLite a row vanishes with the transaction that inserted it, which loses nothing.
		row, err := planNewRow(r.snapshot, r.request, earlierPeriod, isDeleted && !c.Embedded, scan)
		if err != nil {
			r.fail(err)
			continue
		}
		r.addWarning(scan.Err)
		row.version = rand.Int64N(versionCount / 2) //nolint:gosec // it only distinguishes the row from a deleted one
		rows = append(rows, namedRow{name: r.name, counterRow: row, onInsertError: func(err error) {
			r.fail(fmt.Errorf("cannot add the row of %s to %s (insert it yourself): %w", r.name, s.table.Name, err))
		}})
	}
	return s.insertRows(c, rows)
}

// recoverCounters carries out the plans that must precede an advance, and plans again.
func (s *server) recoverCounters(c sqlstore.Conn, batch []*reservation, writeSize int) error {
	for group := range slices.Chunk(selectAction(batch, actionRecover), writeSize) {
		isUpdated, err := s.updateRecoveredRows(c, group)
		if err != nil {
			return err
		}
		for _, r := range group {
			if !isUpdated {
				r.plan = Plan{}
			}
			r.result.Block.Jumped = r.result.Block.Jumped || r.plan.isJump
		}
	}
	if err := recordTableIdentity(c, selectWhere(batch, func(r *reservation) bool { return r.plan.recordsTable })); err != nil {
		return err
	}
	for _, r := range batch {
		if r.plan.action == actionRecover || r.plan.recordsTable {
			r.snapshot = r.snapshot.applyPlan(r.plan)
			r.saveSnapshot()
			r.planNextStep()
		}
	}
	return nil
}

// advanceCounters reserves for all of group, or for none.
func (s *server) advanceCounters(c sqlstore.Conn, group []*reservation) error {
	newValues, err := s.updateAdvancedRows(c, group)
	for i, last := range newValues {
		r := group[i]
		block := &r.result.Block
		block.First = last - r.plan.update.count + 1
		block.Count = r.plan.update.count
		block.Stride = 1
		block.CacheLimit = computeCacheLimit(r.snapshot, r.request, last)
		r.isDone = true
		r.lastUse.Store(new(time.Now()))
		if r.request.Tx == nil && block.Count > 0 {
			r.raiseLastCommitted(last)
		}
	}
	return err
}

func (k *counter) raiseLastCommitted(last int64) {
	for old := k.lastCommitted.Load(); last > old && !k.lastCommitted.CompareAndSwap(old, last); {
		old = k.lastCommitted.Load()
	}
}

func (r *reservation) fail(err error) {
	r.result.Err = err
	r.isDone = true
}

func (r *reservation) addWarning(warning error) {
	if warning != nil && !errors.Is(r.result.Block.Warning, warning) {
		r.result.Block.Warning = errors.Join(r.result.Block.Warning, warning)
	}
}

func selectPending(batch []*reservation) []*reservation {
	return selectWhere(batch, func(*reservation) bool { return true })
}

func selectAction(batch []*reservation, expected action) []*reservation {
	return selectWhere(batch, func(r *reservation) bool { return r.plan.action == expected })
}

// selectWhere returns the reservations that are not done and satisfy condition.
func selectWhere(batch []*reservation, condition func(*reservation) bool) (selected []*reservation) {
	for _, r := range batch {
		if !r.isDone && condition(r) {
			selected = append(selected, r)
		}
	}
	return selected
}
