package field

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"weak"

	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/strategies"
)

// Demand is the rows that one gapless field has in a statement. A zero Row takes no part.
type Demand struct {
	Counter *Counter
	Rows    []Row

	series    []*series
	findAlias aliasLookup
}

// CounterLock is the locked counters of one statement in one store. Its methods are called in the
// order in which they are declared.
type CounterLock struct {
	target   *Target
	counters gormbackend.TransactionalCounter
	demands  []*Demand

	stored  map[string]int64 // the value of each counter in its table
	initial map[string]int64 // its value before this statement
	issued  map[string]int64 // the largest number that a stored row can have
}

// LockCounters locks the counters of all demands, in one order. The statement must be in a transaction.
func LockCounters(target *Target, demands []*Demand) (lock *CounterLock, err error) {
	lock = &CounterLock{target: target, counters: demands[0].Counter.GetTransactional(), demands: demands, initial: map[string]int64{}}
	amounts := map[string]int64{}
	for _, d := range demands {
		if d.series, d.findAlias, err = d.Counter.groupByCounter(target, d.Rows); err != nil {
			return nil, err
		}
		for _, one := range d.series {
			amounts[one.name] += int64(max(len(one.rows), 1)) // at least one, to lock and read the counter
		}
	}
	if len(amounts) == 0 {
		return lock, nil
	}
	// This is the only statement unless a lower bound or a stored row calls for a correction.
	if lock.stored, err = lock.acquireCounters(amounts); err != nil {
		return nil, err
	}
	for name, value := range lock.stored {
		lock.initial[name] = value - amounts[name]
	}
	return lock, nil
}

// acquireCounters increments the counters, and reports that as one wait of each sequence that has one of them.
func (l *CounterLock) acquireCounters(amounts map[string]int64) (_ map[string]int64, err error) {
	var waiting []*Store
	for _, d := range l.demands {
		store := d.Counter.store
		if len(d.series) == 0 || slices.Contains(waiting, store) {
			continue
		}
		waiting = append(waiting, store)
		if done := store.Sequence.StartWait(l.target.DB.Statement.Context); done != nil {
			defer func() { done(err) }()
		}
	}
	return l.counters.IncrementCounters(l.target.DB, amounts)
}

// Regroup follows a change of the demands' rows.
func (l *CounterLock) Regroup() (err error) {
	for _, d := range l.demands {
		if d.series, err = d.Counter.group(d.Rows, d.findAlias); err != nil {
			return err
		}
	}
	return nil
}

// Seed reads the largest stored number of each counter that is new to the process, or that may be behind its table.
func (l *CounterLock) Seed() error {
	l.issued = maps.Clone(l.initial)
	for _, d := range l.demands {
		var unverified []*series
		for _, one := range d.series {
			if l.initial[one.name] == 0 || !l.target.isVerified(d.Counter, one) {
				unverified = append(unverified, one)
			}
			if err := l.reseedSuspect(d.Counter, one); err != nil {
				return err
			}
		}
		if err := l.verifyCounters(d.Counter, unverified); err != nil {
			return err
		}
	}
	return nil
}

// verifyCounters compares counters with their rows: unused ones, and others at their first use in the
// process, since a restore of the counter table alone leaves them behind. A counter that it raises is
// compared again at the next create, because this transaction may roll back.
func (l *CounterLock) verifyCounters(c *Counter, all []*series) error {
	if len(all) == 0 {
		return nil
	}
	table, dependsOnSession := l.target.GetTable(), c.DependsOnSession(l.target)
	unused := slices.DeleteFunc(slices.Clone(all), func(one *series) bool { return l.initial[one.name] > 0 })
	depth := maxkey.Sample
	if len(unused) > 0 || dependsOnSession {
		depth = maxkey.Full
	}
	var result maxkey.Result
	scan := func() (err error) {
		result, err = c.tables.FindMaxKeysOn(table, c.column, listKeys(all), depth)
		return err
	}
	var err error
	if len(unused) == 0 {
		_, err = table.Try(scan)
	} else if err = scan(); err == nil {
		if err := l.checkUnused(c, unused, result.Skipped); err != nil {
			return err
		}
	}
	if err != nil {
		return fmt.Errorf("reading the numbers that the table has: %w", err)
	}
	for _, one := range all {
		maxKey := result.MaxKeys[one.Key]
		l.issued[one.name] = max(l.issued[one.name], maxKey)
		if maxKey <= l.initial[one.name] || l.initial[one.name] == 0 {
			l.target.markVerified(c, one, gaplessEpoch)
		}
	}
	return nil
}

// checkUnused fails if counters may not start in this database. skipped is that of their scan.
func (l *CounterLock) checkUnused(c *Counter, unused []*series, skipped error) error {
	var newNames []string
	for name, value := range l.initial {
		if value == 0 {
			newNames = append(newNames, name)
		}
	}
	if !c.field.Scope.IsSet() {
		if err := l.counters.CheckSingleDatabase(l.target.DB, c.store.prefix, newNames); err != nil {
			return err
		}
	}
	// Rows of the current period are newer than the prefix's other counters. Those of another one need not be.
	hasOtherPeriod := slices.ContainsFunc(unused, func(one *series) bool { return !c.isCurrentPeriod(l.target, one) })
	if !hasOtherPeriod || !errors.Is(skipped, maxkey.ErrHiddenRows) {
		skipped = c.tables.CheckSkipped(l.target.DB.Statement.Context, l.target.DB, skipped, newNames)
	}
	if skipped != nil {
		return fmt.Errorf("%w: a new counter must start above all tables: %w", strategies.ErrUnavailable, skipped)
	}
	return nil
}

// reseedSuspect keeps a counter suspect until a committed value is above the table, since this
// transaction may roll back too.
func (l *CounterLock) reseedSuspect(c *Counter, one *series) error {
	record := l.target.findSuspect(c, one)
	if record == nil || l.initial[one.name] == 0 {
		return nil
	}
	tx, _ := gormcompat.InnerPool(l.target.DB.Statement.ConnPool).(*sql.Tx)
	if tx != nil && record.raisedIn.Value() == tx {
		return nil
	}
	maxKey, err := c.rescanSuspect(l.target, one, maxkey.Locking)
	switch {
	case err != nil:
		return err
	case maxKey > l.initial[one.name]:
		l.issued[one.name] = max(l.issued[one.name], maxKey)
		l.target.setSuspect(c, one, &suspect{raisedIn: weak.Make(tx)})
	default:
		l.target.setSuspect(c, one, nil)
	}
	return nil
}

// FindDuplicates returns the indexes of the rows of d whose preset number another row has. It looks
// up only the numbers that the counter has passed, unless includesUnissued is set.
func (l *CounterLock) FindDuplicates(d *Demand, includesUnissued bool) ([]int, error) {
	return d.Counter.findDuplicates(l.target, d.series, func(one *series, number int64) bool {
		return includesUnissued || number <= l.issued[one.name]
	})
}

// Assign numbers the rows, and corrects the counters to the last number of each.
func (l *CounterLock) Assign() error {
	last := maps.Clone(l.issued)
	for _, d := range l.demands {
		for _, one := range d.series {
			last[one.name] = max(last[one.name], d.Counter.options.Start-1)
			for _, p := range one.presets {
				if p.number <= one.maxKey {
					last[one.name] = max(last[one.name], p.number)
				}
			}
		}
	}
	for _, d := range l.demands {
		for _, one := range d.series {
			keys := make([]int64, len(one.rows))
			if len(keys) > 0 && int64(len(keys)) > one.maxKey-last[one.name] {
				return fmt.Errorf("%s: %w: the next number would be above %d", one.name, strategies.ErrExhausted, one.maxKey)
			}
			for i := range keys {
				keys[i] = last[one.name] + 1 + int64(i)
			}
			last[one.name] += int64(len(keys))
			if err := d.Counter.write(one, keys); err != nil {
				return err
			}
		}
		l.target.recordIssued(d.Counter, d.series)
	}
	return l.setCounters(last)
}

// Release returns all numbers of a statement that has stored none of them.
func (l *CounterLock) Release() error { return l.setCounters(l.initial) }

func (l *CounterLock) setCounters(values map[string]int64) error {
	corrections := map[string]int64{}
	for name, value := range values {
		if value != l.stored[name] {
			corrections[name] = value - l.stored[name]
		}
	}
	if len(corrections) == 0 {
		return nil
	}
	l.stored = values
	_, err := l.counters.IncrementCounters(l.target.DB, corrections)
	return err
}
