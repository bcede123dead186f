package callbacks

import (
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/statement"
)

// zeroEmptyKeys runs before associations are saved. GORM saves only one of the rows that have equal
// primary keys, and takes a pointer to zero or an empty slice for a key.
func (ms *models) zeroEmptyKeys(db *gorm.DB) {
	stmt := db.Statement
	if db.Error != nil || stmt.Schema == nil {
		return
	}
	r := &stmt.Schema.Relationships
	for _, relations := range [...][]*schema.Relationship{r.BelongsTo, r.HasMany, r.Many2Many} {
		for _, relation := range relations {
			if slices.ContainsFunc(relation.FieldSchema.PrimaryFields, canHideZero) {
				ms.get(relation.FieldSchema).zeroEmptyKeys(stmt, relation.Field)
			}
		}
	}
}

func canHideZero(f *schema.Field) bool {
	kind := f.FieldType.Kind()
	return kind == reflect.Pointer || kind == reflect.Struct || kind == reflect.Slice
}

// zeroEmptyKeys goes through the model's rows that an association field of the statement holds.
func (m *model) zeroEmptyKeys(stmt *gorm.Statement, association *schema.Field) {
	statement.VisitStructs(stmt.ReflectValue, stmt.Schema.ModelType, func(owner reflect.Value) {
		if _, zero := association.ValueOf(stmt.Context, owner); zero {
			return
		}
		statement.VisitStructs(association.ReflectValueOf(stmt.Context, owner), m.schema.ModelType, func(row reflect.Value) {
			for _, key := range m.keys {
				if _, zero := key.Schema.ValueOf(stmt.Context, row); zero {
					continue
				}
				if cell := key.Schema.ReflectValueOf(stmt.Context, row); cell.CanSet() && statement.IsEmpty(cell) {
					cell.SetZero()
				}
			}
		})
	})
}

// related returns s and all schemas that its associations reach.
func related(s *schema.Schema) []*schema.Schema {
	all := []*schema.Schema{s}
	for i := 0; i < len(all); i++ {
		r := &all[i].Relationships
		for _, relation := range slices.Concat(r.BelongsTo, r.HasOne, r.HasMany, r.Many2Many) {
			for _, other := range []*schema.Schema{relation.FieldSchema, relation.JoinTable} {
				if other != nil && !slices.Contains(all, other) {
					all = append(all, other)
				}
			}
		}
	}
	return all
}
