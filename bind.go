package idgen

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/strategies"
)

// bind turns the tag of a field into its pipeline. It runs once for each model and database.
func (p *Plugin) bind(f *schema.Field, text string) (*field.Field, error) {
	t, err := parseTag(text)
	if err != nil {
		return nil, err
	}
	r := &reader{tag: t}
	assign := r.text("assign")
	if assign != "" && !strings.EqualFold(assign, "manual") {
		return nil, fmt.Errorf("assign=%s is not manual (leave it out for a key at every create)", assign)
	}
	key, err := p.bindGenerator(f, r)
	if err == nil {
		key.IsManual = assign != ""
	}
	return key, err
}

func (p *Plugin) bindGenerator(f *schema.Field, r *reader) (*field.Field, error) {
	if bind := storeless[r.strategy]; bind != nil {
		return bind(p, f, r)
	}
	c, err := p.readCounter(r)
	if err != nil {
		return nil, err
	}
	options := field.Options{Step: c.step, Start: c.start, End: c.end, HasPrefix: r.get("prefix") != ""}
	if !c.isGapless() {
		options.Shard, options.Shards = r.text("shard"), r.number("shards", maxShards)
	}
	options.Format = r.text("format")
	read, takesSeries := r.get, slices.Contains(c.source.Options, "scope")
	if takesSeries {
		read = r.text
	}
	options.Scope, options.Reset, options.At, options.Zone = read("scope"), read("reset"), read("at"), read("zone")
	options.YearStart = read("yearstart")
	if options.HasSeries() && !takesSeries {
		return nil, fmt.Errorf("%s has one counter for a prefix, so it takes no scope, reset, at, zone, yearstart or <placeholder> (use gapless or segment)", r.strategy)
	}
	if err := r.finish(); err != nil {
		return nil, err
	}
	return field.NewCounter(f, options, p.getStore(c))
}

// bindSequence returns the allocator of a tag without a field.
func (p *Plugin) bindSequence(text string) (*allocator.Allocator, error) {
	t, err := parseTag(text)
	if err != nil {
		return nil, err
	}
	if storeless[t.strategy] != nil {
		return nil, fmt.Errorf("a Sequence gives integers, and %s does not", t.strategy)
	}
	r := &reader{tag: t}
	c, err := p.readCounter(r)
	if err != nil {
		return nil, err
	}
	if c.isGapless() {
		return nil, fmt.Errorf("%s counts in the transaction of a row, so it needs a field (use segment,step=1)", t.strategy)
	}
	if err := r.finish(); err != nil {
		return nil, err
	}
	base := p.getStore(c).Sequence.Base
	if c.end > 0 && t.get("prefix") != "" {
		base.LimitCapacity(c.end)
	}
	return base.GetAllocator(allocator.Spec{Step: c.step, Start: c.start, End: c.end}, math.MaxInt64), nil
}

// A counter is the part of a tag that says which numbers to take from which store.
type counter struct {
	strategy         strategies.Strategy
	prefix           string
	name             string // of the sequence
	source           strategies.Source
	step, start, end int64
}

func (c counter) isGapless() bool { return gormbackend.Get(c.source).Transactional != nil }

func (p *Plugin) readCounter(r *reader) (c counter, err error) {
	strategy := p.strategies[r.strategy]
	if strategy == nil {
		known := append(slices.Sorted(maps.Keys(p.strategies)), slices.Sorted(maps.Keys(storeless))...)
		return c, fmt.Errorf("strategy %q was not passed to idgen.New (this plugin has %s)", r.strategy, strings.Join(known, ", "))
	}
	spec := strategies.Spec{Mode: strings.ToLower(r.get("mode")), Options: map[string]string{}}
	for _, o := range r.options {
		spec.Options[o.name] = o.value
	}
	if spec.Prefix, err = r.prefix(); err != nil {
		return c, err
	}
	c.strategy, c.prefix = strategy, spec.Prefix
	if c.source, err = strategy.Open(spec); err != nil {
		return c, err
	}
	if c.source.Reserve == nil && !c.isGapless() {
		return c, fmt.Errorf("strategy %q has no Reserve function", r.strategy)
	}

	c.name = r.strategy
	canonical := map[string]string{"prefix": spec.Prefix, "mode": spec.Mode}
	for _, name := range c.source.Options {
		switch name = strings.ToLower(name); name {
		case "scope": // which only a field can have
		case "step":
			c.step = r.number(name, allocator.MaxStep)
		default:
			if value := cmp.Or(canonical[name], r.text(name)); value != "" {
				c.name += "," + name + "=" + value
			}
		}
	}
	if c.source.Dense {
		c.start, c.end = r.number("start", cmp.Or(c.source.Max, maxStart)), r.number("end", math.MaxInt64)
	}
	if c.end > 0 && c.start > c.end {
		return c, fmt.Errorf("start=%d is above end=%d", c.start, c.end)
	}
	return c, nil
}

func (p *Plugin) getStore(c counter) *field.Store {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stores[c.name] == nil {
		p.stores[c.name] = field.NewStore(c.name, c.prefix, c.strategy, c.source, p.runtime, p.scanner)
	}
	return p.stores[c.name]
}
