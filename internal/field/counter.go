package field

import (
	"sync/atomic"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/maxkey"
)

const (
	// Keys from denseLimit up are taken to be those of a time-based strategy, which a counter never reaches.
	denseLimit = 1 << 53
	// defaultCapacity sets the jumps of a series whose field and format do not.
	defaultCapacity = 999_999
)

// Counter is the generator of a field with integer keys.
type Counter struct {
	Scheme *format.Scheme

	field     *Field
	store     *Store
	options   Options
	spec      allocator.Spec
	tables    *maxkey.TableSet
	column    *maxkey.Column
	set       setter[int64] // unless the text has placeholders
	hasSeries bool
	repeats   bool // two series can have the same value

	limits  atomic.Pointer[catalog.Limits] // the narrowest so far
	single  atomic.Pointer[series]         // without rows; nil if hasSeries
	aliases aliasCache
}

// GetTransactional returns the counters of a gapless field, or nil.
func (c *Counter) GetTransactional() gormbackend.TransactionalCounter {
	return c.store.backend.Transactional
}

// GenerateKeys implements Generator.
func (c *Counter) GenerateKeys(target *Target, rows []Row) (finish func() error, err error) {
	all, _, err := c.groupByCounter(target, rows)
	if err != nil {
		return nil, err
	}
	for _, one := range all {
		if err := c.openCounter(one); err != nil {
			return nil, err
		}
	}
	if err := c.raiseLowerBounds(target, all); err != nil {
		return nil, err
	}
	target.recordIssued(c, all)

	ctx, keys := target.DB.Statement.Context, make([]int64, len(rows))
	demands, remaining := make([]allocator.Demand, len(all)), keys
	for i, one := range all {
		demands[i] = allocator.Demand{Allocator: c.joinTransaction(target, one.allocator), Keys: remaining[:len(one.rows)]}
		remaining = remaining[len(one.rows):]
	}
	if target.CanDefer {
		if wait := demands[0].Allocator.Prefetch(ctx, int64(len(keys))); wait != nil {
			return func() error { return c.writeAll(all, keys, wait(keys)) }, nil
		}
	}
	if c.field.Input == nil {
		return nil, c.writeAll(all, keys, c.fillAboveTables(target, all, demands))
	}
	for i, row := range rows {
		if keys[i], err = computeShard(c.field.Input, row.Input, c.options.Shards); err != nil {
			return nil, err
		}
	}
	return nil, c.writeAll(all, keys, demands[0].Allocator.FillShards(ctx, c.options.Shards, keys))
}

// openCounter gives a series its counter and its allocator, and tells the store what the field can
// hold, so that a jump does not waste those numbers.
func (c *Counter) openCounter(one *series) (err error) {
	if one.counter != nil {
		return nil
	}
	if one.counter, err = c.store.getCounter(one.name, c.tables, one.Key); err != nil {
		return err
	}
	one.allocator = one.counter.GetAllocator(c.spec, one.maxKey)
	one.allocator.Limit(0, one.maxKey)
	one.counter.RequireShards(c.options.Shards)
	capacity := c.Scheme.Digits.MaxPadded()
	if c.hasSeries && c.Scheme.Digits.Width == 0 {
		capacity = defaultCapacity
	}
	if isDefaultCounter := one.name == c.store.prefix && !c.options.HasPrefix; !isDefaultCounter {
		one.counter.LimitCapacity(min(capacity, one.allocator.MaxKey()))
	}
	return nil
}

// joinTransaction returns the allocator for a statement that may be writing to its own SQLite store.
func (c *Counter) joinTransaction(target *Target, a *allocator.Allocator) *allocator.Allocator {
	if join := c.store.backend.JoinTransaction; join != nil {
		if tx := join(target.DB); tx != nil {
			return a.WithTx(tx)
		}
	}
	return a
}

// writeAll gives the rows of each series its part of keys, unless generating those failed with err.
func (c *Counter) writeAll(all []*series, keys []int64, err error) error {
	for i := 0; err == nil && i < len(all); i++ {
		err = c.write(all[i], keys)
		keys = keys[len(all[i].rows):]
	}
	return err
}

func (c *Counter) write(one *series, keys []int64) (err error) {
	set, number := c.set, &c.Scheme.Digits
	hasPlaceholder := c.Scheme.HasScope || c.Scheme.Printed != format.DateParts{}
	if hasPlaceholder {
		set, _, err = newIntegerSetter(c.field.Schema.FieldType, func(key int64) string { return number.Render(key) })
	}
	for i := 0; err == nil && i < len(one.rows); i++ {
		row := &one.rows[i]
		if hasPlaceholder && (i == 0 || one.HasAliases || !row.At.Equal(one.rows[i-1].At)) {
			scope, _ := format.GetText(row.Input) // each row prints its own spelling
			number = c.Scheme.Expand(scope, c.Scheme.GetDate(row.At))
		}
		err = set(row.Cell, keys[i])
	}
	return err
}

// ExcludePresets follows the INSERT of rows with preset keys, so that this process does not generate them.
func (c *Counter) ExcludePresets(target *Target, rows []Row) {
	all, _ := c.group(rows, c.findCachedAliases(target)) // a key outside the field's limits cannot be generated
	for _, one := range all {
		var keys []int64
		for _, p := range one.presets {
			if p.number <= min(one.maxKey, denseLimit-1) {
				keys = append(keys, p.number)
			}
		}
		if len(keys) > 0 && c.openCounter(one) == nil {
			one.counter.ExcludeKeys(keys)
		}
	}
}

// IsDense reports whether the keys count up from small numbers, which tables may hold already.
func (c *Counter) IsDense() bool { return c.store.source.Dense }

// AddTables makes new counters start above a table and its siblings.
func (c *Counter) AddTables(table catalog.Name) {
	if c.field.Scope.HasSchema {
		table.Schema = "" // each counter names its own
	}
	if c.IsDense() || c.hasSeries {
		c.tables.AddTables(c.column, table)
	}
}
