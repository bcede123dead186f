package field

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/maxkey"
)

// Options is what a tag says about a field with integer keys. Zero values are left out.
type Options struct {
	Format, Shard, Scope, Reset, At, Zone, YearStart string
	Step, Start, End, Shards                         int64
	// HasPrefix says that the field names its sequence, and so may set limits for all its users.
	HasPrefix bool
}

// HasSeries reports whether the tag has a scope or a date.
func (o Options) HasSeries() bool {
	return o.Scope+o.Reset+o.At+o.Zone+o.YearStart != "" || format.HasPlaceholder(o.Format)
}

// NewCounter returns a field with integer keys from store.
func NewCounter(f *schema.Field, options Options, store *Store) (_ *Field, err error) {
	c := &Counter{store: store, options: options, hasSeries: options.HasSeries()}
	c.field = &Field{Schema: f, Counter: c, Generator: c, applyLimits: c.applyColumnLimits}
	if options.YearStart != "" {
		options.Reset = cmp.Or(options.Reset, "year")
	}
	if c.Scheme, err = format.NewScheme(options.Format, options.Reset, options.Zone); err != nil {
		return nil, err
	}
	if err := c.Scheme.SetYearStart(options.YearStart); err != nil {
		return nil, err
	}
	if options.Format != "" && !holdsText(f) {
		return nil, fmt.Errorf("format needs a string field, not %v", f.FieldType)
	}
	var declared catalog.Limits
	if c.set, declared.Max, err = newIntegerSetter(f.FieldType, c.Scheme.Expand("", format.Date{}).Render); err != nil {
		return nil, err
	}
	if holdsText(f) && f.TagSettings["TYPE"] == "" { // which would overrule the size
		declared.Size = f.Size
	}
	if err := cmp.Or(c.chooseShard(), c.chooseScope(), c.chooseClock()); err != nil {
		return nil, err
	}
	c.field.Sample = newSample(f, c.set, 1)
	c.repeats = !c.tellsScopesApart() || !c.Scheme.PrintsPeriod()
	c.spec = allocator.Spec{Model: f.Schema.ModelType, Field: f.BindName(), Step: options.Step, Start: options.Start, End: options.End}
	c.tables = store.getTableSet(c.getPattern())
	c.column = &maxkey.Column{Field: f, Scope: c.field.Scope, At: c.field.At, Scheme: c.Scheme, HoldsText: holdsText(f), GetLimit: c.getScanLimit}
	c.column.Name = f.Schema.Name + "." + f.BindName()
	c.column.HasStart, c.column.IsGapless = options.Start > 0, store.backend.Transactional != nil
	switch {
	case store.backend.Transactional != nil:
		c.field.Phase, c.field.Generator, c.hasSeries = BeforeInsert, nil, true
	case c.hasSeries || c.field.Input != nil:
		c.field.Phase = AfterHooks
	}
	c.limits.Store(&catalog.Limits{})
	if err := c.narrowLimits(declared, f.FieldType.String()); err != nil {
		return nil, err
	}
	if c.hasSeries {
		c.spec.Step = cmp.Or(c.spec.Step, 1)                                     // people read these numbers, so they are cached only on request
		store.Sequence.Base.GetAllocator(allocator.Spec{Step: 1}, math.MaxInt64) // through which Ready checks the store
	}
	return c.field, nil
}

func (c *Counter) chooseShard() (err error) {
	switch o := c.options; {
	case o.Shard == "" && o.Shards == 0:
		return nil
	case c.hasSeries:
		return errors.New("shard does not go with scope or a date (put it on the primary key)")
	case o.Shard == "" || o.Shards == 0:
		return errors.New("shard and shards go together (write shard=UserID,shards=16)")
	}
	shard, err := findInput(c.field.Schema, "shard", c.options.Shard)
	if err == nil && !holdsInteger(shard) && !holdsText(shard) {
		return fmt.Errorf("shard=%s is a %v, not an integer or text", shard.Name, shard.FieldType)
	}
	c.field.Input = shard
	return err
}

func (c *Counter) chooseClock() error {
	switch {
	case !c.Scheme.IsDated() && c.options.At+c.options.Zone != "":
		return errors.New("at and zone need a date (add one to format, or reset=year, month or day)")
	case c.options.At == "":
		return nil
	}
	at, err := findInput(c.field.Schema, "at", c.options.At)
	if err != nil {
		return err
	}
	if at.GORMDataType != schema.Time && !at.IndirectFieldType.ConvertibleTo(reflect.TypeFor[time.Time]()) {
		return fmt.Errorf("at=%s is a %v, not a time", at.Name, at.FieldType)
	}
	c.field.At = at
	c.Scheme.HasCalendarDate.Store(strings.EqualFold(string(at.DataType), "date") || strings.EqualFold(string(at.GORMDataType), "date"))
	return nil
}

func (c *Counter) getPattern() counterPattern {
	return counterPattern{c.Scheme.Period, c.Scheme.IsFiscal(), len(c.field.Scope.Fields), c.field.Scope.HasSchema}
}

func (c *Counter) applyColumnLimits(limits catalog.Limits) error {
	return c.narrowLimits(limits, "the column")
}

// narrowLimits makes the field give no key that holder, which is its type or a column, cannot hold.
func (c *Counter) narrowLimits(limits catalog.Limits, holder string) error {
	if _, err := c.findMaxKey(limits, maxkey.Key{}, holder); err != nil {
		return err
	}
	for {
		old := c.limits.Load()
		if c.limits.CompareAndSwap(old, &catalog.Limits{Max: minLimit(old.Max, limits.Max), Size: minLimit(old.Size, limits.Size)}) {
			break
		}
	}
	if c.hasSeries {
		return nil
	}
	// At once, so that Ready and the other fields of the sequence go by these limits.
	single, err := c.newSeries(maxkey.Key{}, nil)
	if err == nil {
		err = c.openCounter(single)
	}
	c.single.Store(single)
	return err
}

// minLimit returns the smaller of two limits, where zero is none.
func minLimit[N int | int64](a, b N) N { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// findMaxKey returns the largest number of a counter within limits, or says why holder cannot be used.
func (c *Counter) findMaxKey(limits catalog.Limits, key maxkey.Key, holder string) (maxKey int64, err error) {
	maxKey = math.MaxInt64
	switch isNarrow := limits.Max > 0 && limits.Max < math.MaxInt64; {
	case isNarrow && limits.Max < c.store.source.Max:
		return 0, fmt.Errorf("%s cannot hold the 64-bit keys of this strategy (widen it, or use segment)", holder)
	case isNarrow && !c.options.HasPrefix && limits.Max < denseLimit:
		return 0, fmt.Errorf("%s is narrower than 64 bits, so it needs a sequence of its own (add prefix=...)", holder)
	case isNarrow:
		maxKey = limits.Max
	}
	if limits.Size > 0 {
		maxText, err := c.Scheme.Expand(key.Scope, key.Period).FindMaxForSize(limits.Size)
		if err != nil {
			return 0, err
		}
		maxKey = min(maxKey, maxText)
	}
	if c.options.Start > maxKey {
		return 0, fmt.Errorf("start=%d does not fit into %s", c.options.Start, holder)
	}
	return minLimit(maxKey, c.options.End), nil
}

func (c *Counter) getScanLimit(key maxkey.Key) int64 {
	maxKey, _ := c.findMaxKey(*c.limits.Load(), key, "")
	return min(maxKey, denseLimit-1)
}
