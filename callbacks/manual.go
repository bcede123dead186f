package callbacks

import (
	"context"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

// A field with assign=manual is written only by AssignKeys, and by the INSERT of a row that the caller
// has given a value.

// omitManualKeys wraps gorm:update, so that a stale struct can neither erase a key nor store one that was rolled back.
func (ms *models) omitManualKeys(update func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		stmt := db.Statement
		if stmt.Schema == nil {
			update(db)
			return
		}
		omits := stmt.Omits
		defer func() { stmt.Omits = omits }()
		stmt.Omits = append(slices.Clip(omits), ms.listManualColumns(stmt.Schema)...)
		update(db)
	}
}

// listManualColumns also works for a model with an invalid tag, and does not stop a later call of Tag.
func (ms *models) listManualColumns(s *schema.Schema) (columns []string) {
	m := ms.find(s)
	if m == nil {
		m = loadOrMake(&ms.unusedBySchema, unusedID{s, ms.chain.added.version.Load()}, func() *model { return ms.chain.bindModel(s, ms.chain.added.peek) })
	}
	for _, key := range m.keys {
		if key.IsManual {
			columns = append(columns, key.Schema.DBName)
		}
	}
	return columns
}

type unusedID struct {
	schema     *schema.Schema
	tagVersion int64
}

// storeEmptyAsNull makes GORM insert NULL for every empty form of a field, such as a pointer to "".
func storeEmptyAsNull(plain *schema.Field) {
	getValue := plain.ValueOf
	plain.ValueOf = func(ctx context.Context, row reflect.Value) (any, bool) {
		value, isZero := getValue(ctx, row)
		if isZero || statement.IsEmpty(reflect.ValueOf(value)) {
			return nil, true
		}
		return value, false
	}
}

// deleteEmptyManualKeys is storeEmptyAsNull for maps.
func (c *createState) deleteEmptyManualKeys() {
	for _, key := range c.Keys {
		if !key.IsManual || !key.IsNullable() || !c.Rows[0].IsMap() {
			continue
		}
		for i, row := range c.Rows {
			if statement.IsEmpty(c.Value(i, key)) {
				row.Set(c.Stmt.Context, key.Schema, reflect.Value{})
			}
		}
	}
}

// isGenerated reports whether the statement gives keys to the rows in which a field is empty.
func (c *createState) isGenerated(key statement.Key) bool { return !key.IsManual || c.isStored }

// excludeStoredDrafts takes the rows of an upsert that meet a stored row out of a demand, before any
// counter is locked. Their field is not written.
func (c *createState) excludeStoredDrafts(key statement.Key, rows []field.Row, indexes []int) error {
	presets, err := upsert.NewPresets(&c.Batch, c.getTable(), key)
	if err != nil {
		return err
	}
	stored, err := presets.FindStored(indexes, false)
	for _, i := range stored {
		rows[i] = field.Row{}
	}
	return err
}
