package field

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/strategies"
)

// A counter must stay above the keys in its tables. They are read at its first use in a process, and
// again after an INSERT has failed on a key that the table holds.

// raiseLowerBounds makes the counter of each series continue above the tables.
func (c *Counter) raiseLowerBounds(target *Target, all []*series) error {
	if err := c.checkTables(target, all); err != nil {
		return err
	}
	if _, err := c.scanOnSession(target, all); err != nil {
		return err
	}
	for _, one := range all {
		one.counter.RaiseLowerBound(getTracker(one.counter).MaxKey())
		if target.findSuspect(c, one) == nil {
			continue
		}
		_, err := target.GetTable().Try(func() error {
			maxKey, err := c.rescanSuspect(target, one, maxkey.Full)
			one.counter.RaiseLowerBound(maxKey)
			return err
		})
		if err != nil {
			return err
		}
		target.setSuspect(c, one, nil)
	}
	return nil
}

// DependsOnSession reports whether the rows of a counter may be visible only on the statement's
// connection: in the schema that it has chosen, or under row-level security. It is valid after Target.Prepare.
func (c *Counter) DependsOnSession(target *Target) bool {
	if target.DB.DryRun || !c.IsDense() {
		return false
	}
	if target.State.resolution.TableID != "" {
		return true
	}
	columns := target.State.columns.Load()
	scope := c.field.Scope
	if scope.HasSchema && target.GetTable().Embedded() { // whose attached databases belong to one connection
		return true
	}
	return len(scope.Fields) > 0 && (c.tables.HasRowFilter.Load() || columns != nil && columns.byInput[scope.Fields[0]].RowFilter != catalog.NoFilter)
}

// scanOnSession raises the counters that no caller has compared with the rows of its session since
// the last loss, and returns the largest keys that it has read.
func (c *Counter) scanOnSession(target *Target, all []*series) (map[maxkey.Key]int64, error) {
	if !c.DependsOnSession(target) {
		return nil, nil
	}
	var unverified []*series
	var epochs []int64 // from before the scan, which a later loss outdates
	for _, one := range all {
		if !target.isVerified(c, one) {
			unverified, epochs = append(unverified, one), append(epochs, one.getEpoch())
		}
	}
	if len(unverified) == 0 {
		return nil, nil
	}
	result, err := c.tables.FindMaxKeysOn(target.GetTable(), c.column, listKeys(unverified), maxkey.Full)
	if err != nil {
		return nil, fmt.Errorf("reading the numbers that the table has: %w", err)
	}
	c.store.scanner.WarnSkipped(result.Skipped)
	for i, one := range unverified {
		one.counter.RaiseLowerBound(result.MaxKeys[one.Key])
		// A scope without rows may have been read by a session of another tenant.
		if result.MaxKeys[one.Key] > 0 || len(c.field.Scope.Fields) == 0 || !c.column.StoresPeriod() {
			target.markVerified(c, one, epochs[i])
		}
	}
	return result.MaxKeys, nil
}

// RaiseAboveSchema raises the single counter of a field above the rows of the statement's schema, and
// returns the number that all its keys must exceed.
func (c *Counter) RaiseAboveSchema(target *Target) (floor int64, err error) {
	single := c.single.Load()
	if single == nil {
		return 0, nil
	}
	err = c.raiseLowerBounds(target, []*series{single})
	return single.allocator.Floor(), err
}

// fillAboveTables is Sequence.FillAll for the demands of all. A store recovers from a loss during
// that call, with a scan that lacks the rows of the session, so it then checks the keys against those.
func (c *Counter) fillAboveTables(target *Target, all []*series, demands []allocator.Demand) error {
	ctx, lastEpoch, wasScanned := target.DB.Statement.Context, c.store.scanner.LastEpoch(), c.DependsOnSession(target)
	if err := c.store.Sequence.FillAll(ctx, demands); err != nil {
		return err
	}
	if wasScanned && !slices.ContainsFunc(all, func(one *series) bool { return one.getEpoch() > lastEpoch }) {
		return nil
	}
	maxKeys, err := c.scanOnSession(target, all)
	if err != nil || len(maxKeys) == 0 {
		return err
	}
	var stale []allocator.Demand
	for i, one := range all {
		if slices.ContainsFunc(demands[i].Keys, func(key int64) bool { return key <= maxKeys[one.Key] }) {
			stale = append(stale, demands[i])
		}
	}
	if len(stale) == 0 {
		return nil
	}
	return c.store.Sequence.FillAll(ctx, stale)
}

// checkTables reads the tables that the counters of all have not read yet.
func (c *Counter) checkTables(target *Target, all []*series) error {
	var trackers []*maxkey.Tracker
	for _, one := range all {
		tracker := getTracker(one.counter)
		if tracker.IsComplete() {
			continue
		}
		trackers = append(trackers, tracker)
		tracker.IsCurrentPeriod.Store(c.isCurrentPeriod(target, one))
	}
	if len(trackers) == 0 {
		return nil
	}
	var caller *maxkey.Caller
	if !target.DB.DryRun {
		caller = &maxkey.Caller{Table: target.GetTable(), IsNested: target.IsNested}
	}
	return c.tables.Check(target.DB.Statement.Context, trackers, caller)
}

// isCurrentPeriod reports whether a series is that of today's year, month or day.
func (c *Counter) isCurrentPeriod(target *Target, one *series) bool {
	if c.Scheme.Period == (format.DateParts{}) {
		return false
	}
	today := c.Scheme.GetDate(c.Scheme.ConvertClock(target.ReadClock(), nil))
	return one.Period == c.Scheme.TruncateToPeriod(today)
}

// CheckTables is for Ready. It reads the tables of the counter without a scope or a period, and fails
// if a first counter of another kind could not read its own.
func (s *Store) CheckTables(ctx context.Context) error {
	s.mu.Lock()
	tableSets := maps.Clone(s.tableSets)
	s.mu.Unlock()
	for pattern, set := range tableSets {
		if s.usesBaseCounter(pattern) {
			tracker := getTracker(s.Sequence.Base)
			_ = set.Check(ctx, []*maxkey.Tracker{tracker}, nil) // it fails only when ctx ends, which Sequence.Ready reports
			s.Sequence.Base.RaiseLowerBound(tracker.MaxKey())
		} else if set.HasCounter != nil {
			if err := set.CheckAccess(ctx); err != nil {
				return fmt.Errorf("%s: %w: %w", s.prefix, strategies.ErrUnavailable, err)
			}
		}
	}
	return nil
}

// sampleTable reads the largest key of a field with a single counter on the statement's connection,
// which also sees a table that is new, temporary, or in a database that idgen does not know.
func (c *Counter) sampleTable(table *catalog.Table) (isRead bool, err error) {
	if c.hasSeries || !c.IsDense() || !table.FindCachedColumn(c.field.Schema).LeadsIndex {
		return true, nil
	}
	return table.Try(func() error {
		tables, err := maxkey.ListOwnTables(table, c.column, false)
		if err != nil {
			return err
		}
		result, err := tables.FindMaxKeys([]maxkey.Key{{}}, maxkey.Sample)
		c.store.Sequence.Base.RaiseLowerBound(result.MaxKeys[maxkey.Key{}])
		return err
	})
}
