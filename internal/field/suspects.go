package field

import (
	"database/sql"
	"database/sql/driver"
	"slices"
	"weak"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/maxkey"
)

// This file has what a process records about the counters of one table. A record that is dropped
// at its limit costs another scan or another failed INSERT.
const (
	maxSuspects = 8192
	maxVerified = 1 << 16
)

type issuedSeries struct {
	counter *Counter
	all     []*series
}

type suspectID struct {
	counter *Counter
	name    string
}

// A suspect is a counter whose keys were in an INSERT that failed.
type suspect struct {
	numbers []driver.Value // nil once the table is known to hold one of them
	// raisedIn is the transaction that has raised a gapless counter, and may not have committed.
	raisedIn weak.Pointer[sql.Tx]
}

func (t *Target) recordIssued(c *Counter, all []*series) {
	if c.IsDense() {
		t.issued = append(t.issued, issuedSeries{c, all})
	}
}

// RecordFailure follows a failed INSERT, whose keys must still be in their cells. The table may have
// gained rows, indexes or other columns. It reads nothing, since the transaction may be aborted.
func (t *Target) RecordFailure() {
	state := t.State
	state.layout.InvalidateLayout()
	state.searchPath.invalidate()
	state.isPrepared.Store(false)
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.suspects == nil || len(state.suspects) >= maxSuspects {
		state.suspects = map[suspectID]*suspect{}
	}
	for _, issued := range t.issued {
		for _, one := range issued.all {
			var numbers []driver.Value
			for _, row := range one.rows {
				if value, err := format.GetDriverValue(row.Cell); err == nil && value != nil {
					numbers = append(numbers, value)
				}
			}
			id := suspectID{issued.counter, one.name}
			if earlier := state.suspects[id]; len(numbers) > 0 && (earlier == nil || earlier.numbers != nil) {
				state.suspects[id] = &suspect{numbers: numbers}
			}
		}
	}
	state.hasSuspects.Store(len(state.suspects) > 0)
}

// gaplessEpoch never ends, since a gapless counter is lost only together with its rows.
const gaplessEpoch = 1

func (one *series) getEpoch() int64 {
	if one.counter == nil {
		return gaplessEpoch
	}
	return getTracker(one.counter).Epoch()
}

func (t *Target) isVerified(c *Counter, one *series) bool {
	t.State.mu.Lock()
	defer t.State.mu.Unlock()
	return t.State.verified[suspectID{c, one.name}] == one.getEpoch()
}

func (t *Target) markVerified(c *Counter, one *series, epoch int64) {
	t.State.mu.Lock()
	defer t.State.mu.Unlock()
	if t.State.verified == nil || len(t.State.verified) >= maxVerified {
		t.State.verified = map[suspectID]int64{}
	}
	t.State.verified[suspectID{c, one.name}] = epoch
}

func (t *Target) findSuspect(c *Counter, one *series) *suspect {
	if !t.State.hasSuspects.Load() || t.DB.DryRun {
		return nil
	}
	t.State.mu.Lock()
	defer t.State.mu.Unlock()
	return t.State.suspects[suspectID{c, one.name}]
}

// setSuspect replaces the record of a counter. nil deletes it.
func (t *Target) setSuspect(c *Counter, one *series, record *suspect) {
	t.State.mu.Lock()
	defer t.State.mu.Unlock()
	delete(t.State.suspects, suspectID{c, one.name})
	if record != nil {
		t.State.suspects[suspectID{c, one.name}] = record
	}
	t.State.hasSuspects.Store(len(t.State.suspects) > 0)
}

// rescanSuspect returns the largest number of a series in the table, if that holds one of the keys
// of the failed INSERT, and otherwise zero. Most creates fail for another reason, and to go on above
// other processes' keys after each of those would discard block after block.
func (c *Counter) rescanSuspect(target *Target, one *series, depth maxkey.Depth) (int64, error) {
	table, record := target.GetTable(), target.findSuspect(c, one)
	layout, err := table.Layout()
	if err != nil || record == nil || !slices.ContainsFunc(layout.Unique, func(x catalog.Index) bool { return x.Position(c.field.Schema) >= 0 }) {
		return 0, err
	}
	tables, err := maxkey.ListOwnTables(table, c.column, target.IsSharded)
	if err != nil {
		return 0, err
	}
	if record.numbers != nil {
		if isHeld, err := tables.HoldsAny(one.Key, record.numbers, depth); err != nil || !isHeld {
			return 0, err
		}
	}
	result, err := tables.FindMaxKeys([]maxkey.Key{one.Key}, depth)
	return result.MaxKeys[one.Key], err
}
