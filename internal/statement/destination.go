package statement

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"
)

// readRows takes the statement's destination apart.
func (b *Batch) readRows() error {
	dest := reflect.ValueOf(b.Stmt.Dest)
	for dest.Kind() == reflect.Pointer {
		dest = dest.Elem()
	}
	b.Rows = b.oneRow[:0]
	if dest.Kind() != reflect.Slice && dest.Kind() != reflect.Array {
		return b.addRow(dest)
	}
	b.Rows = slices.Grow(b.Rows, dest.Len())
	for i := range dest.Len() {
		if err := b.addRow(reflect.Indirect(dest.Index(i))); err != nil {
			return fmt.Errorf("element %d: %w", i, err)
		}
	}
	return nil
}

func (b *Batch) addRow(v reflect.Value) error {
	switch {
	case !v.IsValid() || v.Kind() == reflect.Map && v.IsNil():
		return fmt.Errorf("%w: nil", gorm.ErrInvalidData)
	case len(b.Rows) > 0, v.Type() == b.Model.ModelType, v.Type() == reflect.TypeFor[map[string]any]():
	case v.Kind() != reflect.Struct:
		return fmt.Errorf("%w: %v is neither a struct nor a map[string]any", gorm.ErrInvalidData, v.Type())
	default:
		if err := b.checkForm(v.Type()); err != nil {
			return err
		}
	}
	b.Rows = append(b.Rows, Row{v})
	return nil
}

// checkForm checks a struct that stands in for the model. GORM reads its fields by their positions
// in the model, so each field that the create uses must be in the same place.
func (b *Batch) checkForm(form reflect.Type) error {
	selected, restricted := b.Stmt.SelectAndOmitColumns(true, false)
	for _, f := range b.Model.Fields {
		isColumn, isAssociation := b.Model.FieldsByDBName[f.DBName] == f, b.Model.Relationships.Relations[f.Name] != nil
		isSelected, listed := selected[cmp.Or(f.DBName, f.Name)]
		saved := (isColumn || isAssociation) && (isSelected || !listed && !restricted)
		isKey := slices.ContainsFunc(b.Keys, func(k Key) bool { return k.Schema == f })
		isInput := slices.ContainsFunc(b.Keys, func(k Key) bool { return slices.Contains(k.Inputs(), f) })
		found := fieldAt(form, f)
		missing := (saved || isKey || isInput) && found.Name != f.Name
		if missing || isKey && found.Type != f.FieldType {
			return fmt.Errorf("%w: %v has no field %s %v in the place where the model has it (create the model itself, or a map)",
				gorm.ErrInvalidData, form, f.Name, f.FieldType)
		}
	}
	return nil
}

// fieldAt returns the field of t at the position of f, or the zero value.
func fieldAt(t reflect.Type, f *schema.Field) (found reflect.StructField) {
	for _, i := range f.StructField.Index {
		behindPointer := i < 0 // GORM's mark for an embedded pointer
		if behindPointer {
			i = -i - 1
		}
		if t.Kind() != reflect.Struct || i >= t.NumField() {
			return reflect.StructField{}
		}
		found = t.Field(i)
		if t = found.Type; behindPointer && t.Kind() != reflect.Pointer {
			return reflect.StructField{}
		} else if behindPointer {
			t = t.Elem()
		}
	}
	return found
}

// HoldsModels reports whether the rows have the model's own type. Only then does GORM reliably
// put the values of RETURNING into them.
func (b *Batch) HoldsModels() bool { return b.Rows[0].value.Type() == b.Model.ModelType }

// dropRepeats makes one row of a pointer that an association holds twice. PostgreSQL refuses to
// upsert a row twice in one statement.
func (b *Batch) dropRepeats() {
	stmt, dest, list := b.Stmt, b.Stmt.Dest, b.Stmt.ReflectValue
	canRepeat := len(b.Rows) > 1 && list.Kind() == reflect.Slice && list.Type().Elem().Kind() != reflect.Struct
	if !canRepeat || stmt.Clauses[OnConflict].Expression == nil {
		return
	}
	seen := make(map[uintptr]bool, len(b.Rows))
	distinct := reflect.MakeSlice(list.Type(), 0, len(b.Rows))
	rows := b.Rows[:0]
	for i, r := range b.Rows {
		if !seen[r.Address()] {
			seen[r.Address()] = true
			distinct, rows = reflect.Append(distinct, list.Index(i)), append(rows, r)
		}
	}
	if len(rows) < len(b.Rows) {
		pointer := reflect.New(list.Type())
		pointer.Elem().Set(distinct)
		b.Rows, stmt.Dest, stmt.ReflectValue = rows, pointer.Interface(), pointer.Elem()
		b.restore = append(b.restore, func() { stmt.Dest, stmt.ReflectValue = dest, list })
	}
}
