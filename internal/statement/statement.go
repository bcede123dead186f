package statement

import (
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"
)

// GORM's names of the clauses that idgen changes.
const (
	OnConflict = "ON CONFLICT"
	Returning  = "RETURNING"
)

// OnRestore notes how to take back a change to the statement.
func (b *Batch) OnRestore(undo func()) { b.restore = append(b.restore, undo) }

// Restore puts the statement back as the caller had it.
func (b *Batch) Restore() {
	for _, undo := range slices.Backward(b.restore) {
		undo()
	}
}

// ReplaceClause changes a clause until Restore. nil removes it.
func (b *Batch) ReplaceClause(name string, with clause.Interface) {
	stmt := b.Stmt
	old, had := stmt.Clauses[name]
	b.OnRestore(func() {
		if delete(stmt.Clauses, name); had {
			stmt.Clauses[name] = old
		}
	})
	if delete(stmt.Clauses, name); with != nil {
		stmt.AddClause(with)
	}
}

// SupportsReturning reports whether the database takes a RETURNING clause.
func (b *Batch) SupportsReturning() bool { return slices.Contains(b.Stmt.BuildClauses, Returning) }

// WillReturn reports whether GORM will send a RETURNING clause, as the statement stands.
func (b *Batch) WillReturn() bool {
	_, explicit := b.Stmt.Clauses[Returning]
	return b.SupportsReturning() && (explicit || len(b.Stmt.Schema.FieldsWithDefaultDBValue) > 0)
}

// ReturnKeys puts the keys into the RETURNING list, or takes them out: GORM assigns the returned
// rows by position, so after a skipped row each would get its neighbour's.
func (b *Batch) ReturnKeys(isEnabled bool) {
	returning, explicit := b.Stmt.Clauses[Returning].Expression.(clause.Returning)
	returnsAll := explicit && (len(returning.Columns) == 0 || returning.Columns[0].Name == "*")
	if returnsAll || !explicit && !isEnabled {
		return
	}
	columns := slices.Clone(returning.Columns)
	for _, f := range b.Stmt.Schema.FieldsWithDefaultDBValue {
		if !explicit && f.Readable {
			columns = append(columns, clause.Column{Name: f.DBName})
		}
	}
	for _, key := range b.Keys {
		if columns = slices.DeleteFunc(columns, func(c clause.Column) bool { return c.Name == key.Schema.DBName }); isEnabled {
			columns = append(columns, key.Column())
		}
	}
	if len(columns) == 0 {
		b.ReplaceClause(Returning, nil)
	} else {
		b.ReplaceClause(Returning, clause.Returning{Columns: columns})
	}
}

// IsAssociation reports whether GORM runs the statement to save an association, so that its ON
// CONFLICT clause is not the caller's.
func IsAssociation(db *gorm.DB) bool {
	_, isAssociation := db.Statement.Settings.Load("gorm:saved_association_map")
	return isAssociation && db.DisableNestedTransaction
}

// IsAssociation is the function of that name for the batch's statement.
func (b *Batch) IsAssociation() bool { return IsAssociation(b.DB) }

// Column returns the key's column.
func (k Key) Column() clause.Column { return clause.Column{Name: k.Schema.DBName} }

// ListForeignKeys returns the fields of a model that refer to another. GORM also lists the has-one
// and has-many relations of the parents in the schema of their child.
func ListForeignKeys(model *schema.Schema) (fields []*schema.Field) {
	model.Relationships.Mux.RLock()
	defer model.Relationships.Mux.RUnlock()
	for _, relation := range model.Relationships.Relations {
		for _, reference := range relation.References {
			if model.FieldsByDBName[reference.ForeignKey.DBName] == reference.ForeignKey {
				fields = append(fields, reference.ForeignKey)
			}
		}
	}
	return fields
}
