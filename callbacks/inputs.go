package callbacks

import (
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// An inputReader reads the fields that a key depends on, as the database is going to store them.
type inputReader struct {
	state      *createState
	key        *field.Field
	fields     []*schema.Field
	omitted    []*schema.Field // whose columns Select or Omit leaves out of the INSERT
	schemaName string
}

func (c *createState) newInputReader(key *field.Field) (reader inputReader, err error) {
	reader = inputReader{state: c, key: key, fields: key.ListRowInputs()}
	if key.Scope.HasSchema {
		reader.schemaName, err = c.getTable().ReadSchemaName()
	}
	if len(c.Stmt.Selects)+len(c.Stmt.Omits) == 0 {
		return reader, err
	}
	selected, isRestricted := c.Stmt.SelectAndOmitColumns(true, false)
	for _, f := range reader.fields {
		isSelected, isListed := selected[f.DBName]
		if f.DBName != "" && f.Creatable && !c.isKey(f) && !isSelected && (isListed || isRestricted) {
			reader.omitted = append(reader.omitted, f)
		}
	}
	return reader, err
}

// read returns field.Row.Input, with the predicted values where there are any. It fails if a stored
// value is not known before the INSERT.
func (r inputReader) read(row statement.Row, predicted predictions) (driver.Value, error) {
	var composite format.ScopeValue
	var texts []string
	for i, f := range r.fields {
		value, err := r.readUnchecked(row, f, predicted.getValue(r.state.Stmt, row, f))
		if err == nil && !r.state.DB.DryRun {
			err = r.state.getTarget().GetInputColumn(f).CheckInput(value, r.key.Input != nil)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
		if !r.key.Scope.IsComposite() {
			return value, nil
		}
		text, isValid := format.GetText(value)
		if !isValid {
			return nil, fmt.Errorf("%w: the scope field %s is %#v, not an integer, text or a UUID", gorm.ErrInvalidData, f.Name, value)
		}
		if _, isBinary := value.([]byte); isBinary {
			composite.BinaryFields |= 1 << i
		}
		texts = append(texts, text)
	}
	if !r.key.Scope.IsComposite() {
		return nil, nil
	}
	composite.Text = r.key.Scope.Join(r.schemaName, texts)
	return composite, nil
}

func (r inputReader) readUnchecked(row statement.Row, f *schema.Field, cell reflect.Value) (driver.Value, error) {
	isUnset := !r.state.isStored && !row.IsMap() && (!cell.IsValid() || cell.IsZero())
	switch {
	case isUnset && f.DefaultValueInterface != nil:
		return f.DefaultValueInterface, nil // what GORM will insert
	case isUnset && f.DBName != "" && (f.HasDefaultValue || !f.Creatable):
		return nil, fmt.Errorf("%w: it is empty, so the database would choose its value after the key is made (set it)", gorm.ErrInvalidData)
	case slices.Contains(r.omitted, f):
		return nil, fmt.Errorf("%w: Select or Omit leaves it out of the INSERT, but the key depends on it (insert it too)", gorm.ErrInvalidData)
	}
	value, err := format.GetDriverValue(cell)
	if err != nil {
		return nil, err
	}
	return field.NormalizeInput(f, value)
}
