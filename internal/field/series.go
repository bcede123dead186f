package field

import (
	"fmt"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/strategies"
)

// A series is the rows of one statement that use one counter.
type series struct {
	maxkey.Key
	name   string // of the counter
	maxKey int64  // that the field holds in this series

	rows    []Row // that need a number
	presets []presetRow

	counter   *allocator.Counter // nil until openCounter, and for gapless numbers
	allocator *allocator.Allocator
}

// A presetRow is a row that has its number already.
type presetRow struct {
	*Preset
	index  int // in the statement
	number int64
	period format.Date
}

// An aliasLookup returns the name of the counter that a scope's spelling shares.
type aliasLookup func(name string) string

// group sorts rows into their series. findAlias is nil if only identical scopes are equal.
func (c *Counter) group(rows []Row, findAlias aliasLookup) ([]*series, error) {
	if single := c.single.Load(); single != nil && rows[0].Preset == nil {
		one := *single
		one.rows = rows
		return []*series{&one}, nil
	}
	var all []*series
	byKey, byName := map[maxkey.Key]*series{}, map[string]*series{}
	for index, row := range rows {
		key, number, isCounted, err := c.classify(row)
		if err != nil {
			return nil, err
		}
		if !isCounted {
			continue
		}
		key.HasAliases = findAlias != nil
		if byKey[key] == nil {
			added, err := c.newSeries(key, findAlias)
			if err != nil {
				return nil, err
			}
			if byName[added.name] == nil {
				byName[added.name] = added
				all = append(all, added)
			}
			byKey[key] = byName[added.name]
			byKey[key].maxKey = min(byKey[key].maxKey, added.maxKey)
		}
		if one := byKey[key]; row.Preset == nil {
			one.rows = append(one.rows, row)
		} else {
			one.presets = append(one.presets, presetRow{row.Preset, index, number, key.Period})
		}
	}
	return all, nil
}

// classify returns the counter of a row, and the number that it has already. A zero Row belongs to
// none, and neither does a preset value that is not in the field's format.
func (c *Counter) classify(row Row) (key maxkey.Key, number int64, isCounted bool, err error) {
	isCounted = row.Preset != nil || row.Cell.IsValid()
	if isCounted && c.field.Scope.IsSet() {
		key.Scope, isCounted = format.GetText(row.Input)
		switch input := row.Input.(type) {
		case []byte:
			key.BinaryFields = 1
		case format.ScopeValue:
			key.BinaryFields = input.BinaryFields
		}
	}
	switch {
	case !isCounted && row.Cell.IsValid():
		err = fmt.Errorf("%w: the scope field %s is %#v, not an integer, text or a UUID", gorm.ErrInvalidData, c.options.Scope, row.Input)
	case isCounted && row.Preset != nil:
		text, _ := format.GetText(row.Preset.Value)
		number, key.Period, isCounted = c.Scheme.Classify(text, key.Scope, row.At, c.column.IgnoresCase.Load())
	default:
		key.Period = c.Scheme.TruncateToPeriod(c.Scheme.GetDate(row.At))
	}
	return key, number, isCounted, err
}

func (c *Counter) newSeries(key maxkey.Key, findAlias aliasLookup) (*series, error) {
	maxKey, err := c.findMaxKey(*c.limits.Load(), key, "the column")
	if err != nil { // the scope is too long
		return nil, fmt.Errorf("%w: %w", strategies.ErrExhausted, err)
	}
	name := c.newCounterKey(key).String()
	if findAlias != nil {
		name = findAlias(name)
	}
	return &series{Key: key, name: name, maxKey: maxKey}, nil
}

func (c *Counter) newCounterKey(key maxkey.Key) backend.CounterKey {
	return backend.CounterKey{Prefix: c.store.prefix, Period: c.Scheme.FormatPeriod(key.Period), Scope: key.Scope, HasScope: c.field.Scope.IsSet(), IsComposite: c.field.Scope.IsComposite()}
}

func listKeys(all []*series) []maxkey.Key {
	keys := make([]maxkey.Key, len(all))
	for i, one := range all {
		keys[i] = one.Key
	}
	return keys
}
