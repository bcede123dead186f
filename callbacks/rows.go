package callbacks

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// A rowFilter selects rows by whether they have a key.
type rowFilter int

const (
	emptyRows rowFilter = 1 << iota
	presetRows
)

// readRows returns what a generator needs of the rows that filter selects, and marks the empty ones as
// generated. It also returns their indexes.
func (c *createState) readRows(key statement.Key, filter rowFilter) (rows []field.Row, indexes []int, err error) {
	rows, indexes = make([]field.Row, 0, len(c.Rows)), make([]int, 0, len(c.Rows))
	input, err := c.newInputReader(key.Field)
	if err != nil {
		return nil, nil, err
	}
	for i, source := range c.Rows {
		var row field.Row
		switch value := c.Value(i, key); {
		case !statement.IsEmpty(value):
			if filter&presetRows == 0 || key.Generated[i] {
				continue
			}
			row.Preset = c.readPreset(source, key, value)
		case filter&emptyRows == 0:
			continue
		case source.IsMap():
			row.Cell = reflect.New(key.Schema.FieldType).Elem()
		case value.CanSet():
			row.Cell = value
		default:
			return nil, nil, fmt.Errorf("%w (pass a pointer, so that the key can be set)", gorm.ErrInvalidValue)
		}
		key.Generated[i] = row.Preset == nil
		// A preset number whose scope is not known belongs to no counter.
		if row.Input, err = input.read(source, nil); err != nil && row.Preset == nil {
			return nil, nil, err
		}
		if key.Counter != nil && key.Counter.Scheme.IsDated() {
			var isAutoTime bool
			row.At, isAutoTime, err = c.readTime(source, key, row.Preset)
			// GORM would read the clock again for such a field, and at midnight get another day.
			if isAutoTime && !source.IsMap() && !c.isInserted {
				err = source.SetTime(c.Stmt.Context, key.At, row.At)
			}
			if err != nil {
				return nil, nil, err
			}
		}
		rows = append(rows, row)
		indexes = append(indexes, i)
	}
	return rows, indexes, nil
}

func (c *createState) readPreset(row statement.Row, key statement.Key, value reflect.Value) *field.Preset {
	getValue := func(f *schema.Field) reflect.Value { return row.Get(c.Stmt.Context, f) }
	preset := &field.Preset{}
	preset.Value, _ = format.GetDriverValue(value) // an SQL expression belongs to no counter
	if key.IsGapless() {
		preset.PrimaryKey = field.FormatPrimaryKey(c.Model, getValue)
	}
	if c.model.creationTime != nil && key.Counter.Scheme.IsDated() {
		preset.CreatedAt = cmp.Or(format.GetTime(getValue(c.model.creationTime)), c.target.ReadClock())
	}
	return preset
}

// readTime returns the time that dates a row. isAutoTime says that its field is empty, and that GORM sets it.
func (c *createState) readTime(row statement.Row, key statement.Key, preset *field.Preset) (_ time.Time, isAutoTime bool, _ error) {
	scheme, at := key.Counter.Scheme, key.At
	if at == nil && preset != nil && !preset.CreatedAt.IsZero() { // an imported number is from its own period
		return preset.CreatedAt, false, nil
	}
	if at == nil {
		return c.target.ReadClock(), false, nil
	}
	var driverZone *time.Location
	if scheme.HasCalendarDate.Load() && dialect.Named(c.DB.Name()) == dialect.MySQL {
		driverZone = gormcompat.FindMySQLLocation(gormcompat.PoolOf(c.Stmt.ConnPool))
	}
	value := row.Get(c.Stmt.Context, at)
	switch rowTime := format.GetTime(value); {
	case !rowTime.IsZero() && driverZone != nil && !scheme.PrintsPeriod():
		// Only the column tells the period, and the driver's conversion can change its date.
		sent, _ := format.GetDriverValue(value)
		return cmp.Or(format.GetTime(reflect.ValueOf(sent)), rowTime).In(driverZone), false, nil
	case !rowTime.IsZero():
		return rowTime, false, nil
	case row.IsMap() && !statement.IsEmpty(value):
		return rowTime, false, fmt.Errorf("%s is a %v, not a time", at.Name, value.Type())
	}
	return scheme.ConvertClock(c.target.ReadClock(), driverZone), at.AutoCreateTime+at.AutoUpdateTime > 0, nil
}

func (c *createState) listRowIndexes() []int {
	indexes := make([]int, len(c.Rows))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// copyToMaps moves new keys from their cells into the rows that are maps.
func (c *createState) copyToMaps(key statement.Key, rows []field.Row, indexes []int) {
	for i, index := range indexes {
		if rows[i].Cell.IsValid() && c.Rows[index].IsMap() {
			c.Replace(index, key, rows[i].Cell)
		}
	}
}
