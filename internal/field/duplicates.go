package field

import (
	"context"
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/strategies"
)

type scopedNumber struct {
	scope  string
	number int64
}

// findDuplicates returns the indexes of the preset rows whose number an earlier row of the statement
// has, or another stored row. It looks up the numbers for which mayBeStored is true.
func (c *Counter) findDuplicates(target *Target, all []*series, mayBeStored func(*series, int64) bool) ([]int, error) {
	var duplicates []int
	var search maxkey.Search
	candidates := map[scopedNumber][]presetRow{}
	hasOneText := c.Scheme.PrintsOnlyPeriod()
	for _, one := range all {
		earlier, numberCount := map[int64][]presetRow{}, len(search.Numbers)
		for _, current := range one.presets {
			if slices.ContainsFunc(earlier[current.number], func(other presetRow) bool { return c.isDuplicate(current, other) }) {
				duplicates = append(duplicates, current.index)
				continue
			}
			earlier[current.number] = append(earlier[current.number], current)
			if mayBeStored(one, current.number) {
				key := scopedNumber{one.Scope, current.number}
				candidates[key] = append(candidates[key], current)
				search.Numbers = append(search.Numbers, c.listStoredValues(one, current)...)
			}
		}
		if len(search.Numbers) > numberCount {
			search.Keys = append(search.Keys, one.Key)
			hasOneText = hasOneText && (!one.HasAliases || !c.Scheme.HasScope)
		}
	}
	if len(search.Keys) == 0 {
		return duplicates, nil
	}
	if !hasOneText {
		search.Numbers = nil
	}
	stored, err := c.matchStoredRows(target, search, candidates)
	return slices.Compact(slices.Sorted(slices.Values(append(duplicates, stored...)))), err
}

// matchStoredRows returns the indexes of the candidates that another stored row duplicates.
func (c *Counter) matchStoredRows(target *Target, search maxkey.Search, candidates map[scopedNumber][]presetRow) (indexes []int, err error) {
	model, creationTime := c.field.Schema.Schema, FindCreationTime(c.field.Schema.Schema)
	search.ExtraFields, search.Depth = slices.Clip(model.PrimaryFields), maxkey.Full
	if creationTime != nil {
		search.ExtraFields = append(search.ExtraFields, creationTime)
	}
	match := func(row maxkey.Row) {
		getValue := func(f *schema.Field) reflect.Value {
			return reflect.ValueOf(row.Extra[slices.Index(search.ExtraFields, f)])
		}
		stored := presetRow{Preset: &Preset{PrimaryKey: FormatPrimaryKey(model, getValue)}, period: row.Period}
		if creationTime != nil {
			stored.CreatedAt = format.GetTime(getValue(creationTime))
		}
		for _, candidate := range candidates[scopedNumber{row.Scope, row.Number}] {
			if row.IsValid && c.isDuplicate(candidate, stored) {
				indexes = append(indexes, candidate.index)
			}
		}
	}
	table := target.GetTable()
	tables, err := maxkey.ListOwnTables(table, c.column, true, search.ExtraFields...)
	if err != nil {
		return nil, err
	}
	if err := tables.RequireSelect(); err != nil {
		return nil, fmt.Errorf("%w: %w", strategies.ErrUnavailable, err)
	}
	if err := tables.ReadRows(search, match); err != nil || table.SQL.LookupForShare == "" {
		return indexes, err
	}
	// On MySQL only a locking read sees past the snapshot, and it would block other scopes. So it
	// runs only to confirm a row that the snapshot or another connection shows.
	if len(indexes) == 0 {
		ctx, cancel := context.WithTimeout(target.DB.Statement.Context, c.store.timeout)
		defer cancel()
		if err := readCommittedRows(ctx, target, tables, search, match); err == nil && len(indexes) == 0 {
			return nil, nil
		}
	}
	indexes, search.Depth = nil, maxkey.Locking
	err = tables.ReadRows(search, match)
	return indexes, err
}

// readCommittedRows reads tables on a connection of idgen's own.
func readCommittedRows(ctx context.Context, target *Target, tables maxkey.Tables, search maxkey.Search, visit func(maxkey.Row)) error {
	return maxkey.RunOnOwnConnection(ctx, target.GetTable().FindPool(), target.DB.Dialector, func(conn catalog.Conn) error {
		return tables.WithConn(conn).ReadRows(search, visit)
	})
}

// listStoredValues returns the values under which a preset number can be stored.
func (c *Counter) listStoredValues(one *series, p presetRow) []driver.Value {
	if !c.column.HoldsText {
		return []driver.Value{p.number}
	}
	if canonical := c.Scheme.Expand(one.Scope, one.Period).Render(p.number); p.Value != canonical {
		return []driver.Value{p.Value, canonical}
	}
	return []driver.Value{p.Value}
}

// isDuplicate reports whether two rows with one scope and number are different rows of one period.
func (c *Counter) isDuplicate(a, b presetRow) bool {
	switch {
	case a.PrimaryKey != "" && a.PrimaryKey == b.PrimaryKey && !c.field.Schema.PrimaryKey:
		return false // one row in two tables, as while it is being archived
	case c.column.StoresPeriod():
		return a.period == b.period
	case a.CreatedAt.IsZero() || b.CreatedAt.IsZero(): // which is then the only evidence of a row's period
		return true
	}
	return c.Scheme.TruncateToPeriod(c.Scheme.GetDate(a.CreatedAt)) == c.Scheme.TruncateToPeriod(c.Scheme.GetDate(b.CreatedAt))
}

// FindCreationTime returns the field of a model that GORM sets to the time of the INSERT, or nil.
func FindCreationTime(model *schema.Schema) *schema.Field {
	for _, f := range model.Fields {
		if f.AutoCreateTime > 0 && f.GORMDataType == schema.Time && f.DBName != "" {
			return f
		}
	}
	return nil
}

// FormatPrimaryKey returns the value of Preset.PrimaryKey, which is "" if a part of the key is empty.
func FormatPrimaryKey(model *schema.Schema, getValue func(*schema.Field) reflect.Value) (key string) {
	for _, f := range model.PrimaryFields {
		value, _ := format.GetDriverValue(getValue(f))
		text, isText := format.GetText(value)
		if !isText || text == "" || text == "0" && f.HasDefaultValue {
			return ""
		}
		key += strconv.Quote(text)
	}
	return key
}
