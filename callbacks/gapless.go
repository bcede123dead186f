package callbacks

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

// A numbering is the gapless numbers of one statement, from just before the INSERT until just after.
type numbering struct {
	// isProvisional says that the rows can be rolled back after this create has returned.
	isProvisional bool
	// end keeps or takes back the numbers and the rows. It is nil in GORM's own transaction, which does so.
	end func(keep bool) error

	locks []*field.CounterLock
	// taken is the numbers as they were generated, for an upsert.
	taken map[*field.Field][]string
}

func isGapless(key statement.Key) bool { return key.IsGapless() }

// prepareGapless does before BEGIN all that need not be in the transaction.
func (c *createState) prepareGapless() error {
	for _, key := range c.Keys {
		if !isGapless(key) || c.DB.DryRun {
			continue
		}
		if err := key.Counter.GetTransactional().Prepare(c.DB); err != nil {
			return wrapError(key.Name, err)
		}
		if err := c.prepareTable(); err != nil {
			return err
		}
	}
	return nil
}

// createCounterTables precedes idgen's first read of any table. On MySQL that read fixes the snapshot,
// and a later gapless create in the transaction could not use a table that is newer.
func (c *createState) createCounterTables() {
	if dialect := c.getTable().Dialect; dialect == nil || dialect.TxCounter.TableTooNew == nil {
		return
	}
	for _, counters := range c.model.chain.transactional {
		_ = counters.Prepare(c.DB) // on another connection; a gapless create reports the error
	}
}

// fillGapless takes the gapless numbers. It is the last step before the INSERT, since their counters
// stay locked until the transaction ends.
func (c *createState) fillGapless() error {
	usesCounter := func(key statement.Key) bool {
		isSet := func(row statement.Row) bool { return !statement.IsEmpty(row.Get(c.Stmt.Context, key.Schema)) }
		return isGapless(key) && (!key.IsManual || slices.ContainsFunc(c.Rows, isSet))
	}
	if c.DB.DryRun || !slices.ContainsFunc(c.Keys, usesCounter) {
		return nil
	}
	return c.runNumbering(c.takeNumbers)
}

func (c *createState) takeNumbers() error {
	if upsert.Is(c.Stmt) {
		if err := upsert.RefreshLayout(&c.Batch, c.getTable()); err != nil {
			return wrapError(c.Model.Name, err)
		}
	}
	var done []gormbackend.TransactionalCounter
	for _, key := range c.Keys {
		if isGapless(key) && !slices.Contains(done, key.Counter.GetTransactional()) {
			if err := c.fillFrom(key.Counter.GetTransactional()); err != nil {
				return wrapError(key.Name, err)
			}
			done = append(done, key.Counter.GetTransactional())
		}
	}
	return nil
}

// fillFrom numbers all fields that use counters. Stored rows are looked for only under the lock of
// the counters, or a competing create could insert them meanwhile.
func (c *createState) fillFrom(counters gormbackend.TransactionalCounter) error {
	keys := slices.DeleteFunc(slices.Clone(c.Keys), func(key statement.Key) bool { return !isGapless(key) || key.Counter.GetTransactional() != counters })
	demands, err := c.readDemands(keys)
	if err != nil {
		return err
	}
	lock, err := field.LockCounters(c.getTarget(), demands)
	if err != nil {
		return err
	}
	c.numbering.locks = append(c.numbering.locks, lock)
	if upsert.Is(c.Stmt) {
		if err := c.excludeStoredRows(keys, demands); err != nil {
			return err
		}
		if err := lock.Regroup(); err != nil {
			return err
		}
	}
	if err := lock.Seed(); err != nil {
		return err
	}
	for k, key := range keys {
		if err := c.checkPresets(key, demands[k], lock); err != nil {
			return err
		}
	}
	if err := lock.Assign(); err != nil {
		return err
	}
	for k, key := range keys {
		c.copyToMaps(key, demands[k].Rows, c.listRowIndexes())
		if upsert.Is(c.Stmt) {
			c.numbering.taken[key.Field] = c.listIdentities(key)
		}
	}
	return nil
}

// readDemands gives each demand one Row for each row of the statement.
func (c *createState) readDemands(keys []statement.Key) (demands []*field.Demand, _ error) {
	for _, key := range keys {
		if err := c.discardUncommitted(key); err != nil {
			return nil, err
		}
		filter := emptyRows | presetRows
		if c.isStored {
			filter = emptyRows
		} else if key.IsManual {
			filter = presetRows
		}
		rows, indexes, err := c.readRows(key, filter)
		if err != nil {
			return nil, err
		}
		demand := &field.Demand{Counter: key.Counter, Rows: make([]field.Row, len(c.Rows))}
		for i, index := range indexes {
			demand.Rows[index] = rows[i]
		}
		if key.IsManual && upsert.Is(c.Stmt) {
			if err := c.excludeStoredDrafts(key, demand.Rows, indexes); err != nil {
				return nil, err
			}
		}
		demands = append(demands, demand)
	}
	return demands, nil
}

// excludeStoredRows takes the rows of an upsert that the table has already out of the demands. They
// use up no number, and raise no counter.
func (c *createState) excludeStoredRows(keys []statement.Key, demands []*field.Demand) error {
	t := c.getTable()
	numbered, err := upsert.KeepNumbers(&c.Batch, t, keys)
	if err != nil {
		return err
	}
	for k, key := range keys {
		if err := c.excludeStoredPresets(key, demands[k].Rows, numbered, t); err != nil {
			return err
		}
	}
	return nil
}

// excludeStoredPresets zeroes the rows that add no number to the table. numbered are those that have
// just got the number of a stored row.
func (c *createState) excludeStoredPresets(key statement.Key, rows []field.Row, numbered []int, t *catalog.Table) error {
	presets, err := upsert.NewPresets(&c.Batch, t, key)
	if err != nil {
		return err
	}
	for _, i := range numbered {
		switch number := c.Value(i, key); {
		case !rows[i].Cell.IsValid():
		case presets.WritesScope() && !statement.IsEmpty(number): // the row may take its number to another scope
			rows[i].Cell = reflect.Value{}
			rows[i].Preset = c.readPreset(c.Rows[i], key, number)
		default:
			rows[i] = field.Row{}
		}
	}
	var presetRows []int
	for i, row := range rows {
		if row.Preset != nil {
			presetRows = append(presetRows, i)
		}
	}
	if err := c.checkParents(key, presets, presetRows); err != nil {
		return err
	}
	stored, err := presets.FindStored(presetRows, false)
	for _, i := range stored {
		rows[i] = field.Row{}
	}
	return err
}

// checkPresets fails if another row has a number that the caller set.
func (c *createState) checkPresets(key statement.Key, demand *field.Demand, lock *field.CounterLock) error {
	if !upsert.Is(c.Stmt) {
		duplicates, err := lock.FindDuplicates(demand, false)
		return cmp.Or(err, c.newDuplicateError(key, duplicates))
	}
	presets, err := upsert.NewPresets(&c.Batch, c.getTable(), key)
	if err != nil {
		return err
	}
	duplicates, err := lock.FindDuplicates(demand, presets.CanConflictOnNumber())
	if err != nil || len(duplicates) == 0 {
		return err
	}
	// The row that has the number may be the same row, but newer than the snapshot.
	stored, err := presets.FindStored(duplicates, true)
	duplicates = slices.DeleteFunc(duplicates, func(i int) bool {
		_, isStored := slices.BinarySearch(stored, i)
		return isStored
	})
	return cmp.Or(err, c.newDuplicateError(key, duplicates))
}

// newDuplicateError returns nil if rows is empty.
func (c *createState) newDuplicateError(key statement.Key, rows []int) error {
	if len(rows) == 0 {
		return nil
	}
	return fmt.Errorf("%w: another row has the number %s (if it was copied from a row that was rolled back, empty the field before the retry)",
		gorm.ErrDuplicatedKey, statement.Identity(c.Value(rows[0], key)))
}

var errWouldLeaveGap = errors.New("a row of the upsert met one that could not be foreseen, so its gapless number would be lost; nothing was stored (retry, or leave out rows that repeat each other)")

// endNumbering follows the INSERT. failure is what has gone wrong so far, and it returns what has in all.
func (c *createState) endNumbering(failure error) error {
	n := c.numbering
	if n == nil {
		if failure == nil && !c.hasFailed() && c.target.IsNested {
			c.trackNumbers()
		}
		return failure
	}
	c.numbering = nil
	keep := failure == nil && !c.hasFailed()
	if n.end != nil {
		// After a failure, the first error says more: a deadlock, say, has ended the whole transaction.
		if err := n.end(keep); keep {
			failure = err
		}
	}
	if keep && failure == nil && n.isProvisional {
		c.trackNumbers()
	}
	return failure
}

// checkUpsertStoredNumbers fails unless the upsert has stored every number that it took. indexes, unless
// nil, are those of the rows in the whole statement.
func (c *createState) checkUpsertStoredNumbers(n *numbering, indexes []int) error {
	if c.upsert == nil || c.hasFailed() || len(n.locks) == 0 {
		return nil
	}
	if len(c.Rows) == 1 && !c.isPart && c.upsert.MetNewIndex {
		return wrapError(c.Model.Name, c.releaseNumbers(n))
	}
	for _, key := range c.Keys {
		if !isGapless(key) {
			continue
		}
		taken := n.taken[key.Field]
		if indexes != nil {
			taken = statement.SelectIndexes(taken, indexes)
		}
		if err := c.checkStored(key, taken); err != nil {
			return wrapError(key.Name, err)
		}
	}
	return nil
}

// releaseNumbers is for a single row that has met another on an index newer than the cached layout.
func (c *createState) releaseNumbers(n *numbering) error {
	n.isProvisional = false
	for _, lock := range n.locks {
		if err := lock.Release(); err != nil {
			return err
		}
	}
	return nil
}

func (c *createState) checkStored(key statement.Key, taken []string) error {
	for i, generated := range key.Generated {
		if generated && statement.Identity(c.Value(i, key)) != taken[i] {
			return errWouldLeaveGap
		}
	}
	stored, err := c.upsert.HoldsNumbers(key)
	if err == nil && !stored {
		return errWouldLeaveGap
	}
	return err
}
