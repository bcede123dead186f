package callbacks

import (
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// Behind a pooler, a transaction holds a server connection that the store may need. So the outermost
// statement reserves before its BEGIN for all rows whose inputs it can predict, those of associations
// included. The keys are kept aside. A row gets its key at the usual time, if the prediction has held.

// predictionsSetting carries the predictions to the statements of associations.
const predictionsSetting = "idgen:predictions"

// predictions are the values that fields are expected to get: reserved keys, and foreign keys.
type predictions map[cellID]prediction

type cellID struct {
	row   uintptr
	field *schema.Field
}

type prediction struct {
	field.Row
	// target has reserved the key for the table with this state. Both are nil for a foreign key.
	target *field.Target
	state  *field.TableState
}

// getValue returns the predicted value of a field, or its present one.
func (p predictions) getValue(stmt *gorm.Statement, row statement.Row, f *schema.Field) reflect.Value {
	if len(p) > 0 {
		if predicted, isPredicted := p[cellID{row.Address(), f}]; isPredicted {
			return predicted.Cell
		}
	}
	return row.Get(stmt.Context, f)
}

// A predictor walks the rows that one statement is going to save.
type predictor struct {
	models      *models
	predictions predictions
	visited     map[reflect.Value]bool
}

// reserveAhead runs before BEGIN. c is nil for an update, and for a model without tags.
func (ms *models) reserveAhead(db *gorm.DB, c *createState, rows reflect.Value) error {
	hasAssociations := len(db.Statement.Schema.Relationships.Relations) > 0
	hasLateKey := c != nil && slices.ContainsFunc(c.Keys, func(key statement.Key) bool { return key.Phase == field.AfterHooks && key.Counter != nil })
	if !hasAssociations && !hasLateKey || db.DryRun || db.SkipDefaultTransaction || gormcompat.InTransaction(db.Statement.ConnPool) {
		return nil
	}
	p := &predictor{models: ms, predictions: predictions{}, visited: map[reflect.Value]bool{}}
	if hasAssociations {
		db.Statement.Settings.Store(predictionsSetting, p.predictions)
	}
	if c != nil {
		c.predictions = p.predictions
		if c.target.State == nil {
			defer func() { c.target.State = nil }() // a hook may still choose another table
		}
	}
	return p.visitStatement(db, c, rows)
}

// beginUpdate is the first callback of an update, which creates the new rows of its associations.
func (ms *models) beginUpdate(db *gorm.DB) {
	if db.Error == nil && db.Statement.Schema != nil {
		_ = db.AddError(ms.reserveAhead(db, nil, reflect.ValueOf(db.Statement.Model)))
	}
}

// dropPredictions keeps a statement that is used again from sharing them.
func dropPredictions(db *gorm.DB) {
	if s := db.Statement.Schema; s != nil && len(s.Relationships.Relations) > 0 {
		db.Statement.Settings.Delete(predictionsSetting)
	}
}

// visitStatement goes in GORM's order: the rows that these belong to, these rows, and their children.
func (p *predictor) visitStatement(db *gorm.DB, c *createState, rows reflect.Value) error {
	relationships := &db.Statement.Schema.Relationships
	for _, relation := range relationships.BelongsTo {
		if err := p.visitAssociation(db, c, rows, relation); err != nil {
			return err
		}
	}
	if c != nil {
		if err := c.reservePredicted(); err != nil {
			return err
		}
	}
	for _, relation := range slices.Concat(relationships.HasOne, relationships.HasMany, relationships.Many2Many) {
		if err := p.visitAssociation(db, c, rows, relation); err != nil {
			return err
		}
	}
	return nil
}

func (p *predictor) visitAssociation(db *gorm.DB, c *createState, owners reflect.Value, relation *schema.Relationship) error {
	stmt, rowType := db.Statement, relation.FieldSchema.ModelType
	var pairs [][2]reflect.Value // an owner and a row of its association
	statement.VisitStructs(owners, stmt.Schema.ModelType, func(owner reflect.Value) {
		p.visited[owner] = true
		if cell := findCell(stmt, relation.Field, owner); cell.IsValid() && !cell.IsZero() {
			statement.VisitStructs(cell, rowType, func(row reflect.Value) { pairs = append(pairs, [2]reflect.Value{owner, row}) })
		}
	})
	// SQLite has no pooler, and reserves in the transaction without a commit of its own.
	if len(pairs) == 0 || dialect.Named(db.Name()) == dialect.SQLite {
		return nil
	}
	associationDB := newAssociationStatement(db, relation)
	if associationDB == nil {
		return nil
	}
	m := p.models.get(relation.FieldSchema)
	if c != nil && slices.ContainsFunc(m.keys, func(key *field.Field) bool { return key.Phase == field.AfterHooks }) {
		if err := c.finishDeferred(); err != nil { // the input may be the owner's key
			return err
		}
	}
	rows := reflect.MakeSlice(reflect.SliceOf(reflect.PointerTo(rowType)), 0, len(pairs))
	for _, pair := range pairs {
		if row := pair[1]; !p.visited[row] {
			p.visited[row] = true
			rows = reflect.Append(rows, row.Addr())
		}
	}
	if relation.Type != schema.BelongsTo {
		p.predictForeignKeys(stmt, relation, pairs)
	} else {
		defer p.predictForeignKeys(stmt, relation, pairs)
	}
	associationDB.Statement.Dest, associationDB.Statement.ReflectValue = rows.Interface(), rows
	child, _ := p.models.newCreateState(associationDB) // the association's own create reports the error
	if child == nil {
		return p.visitStatement(associationDB, nil, rows)
	}
	child.predictions, child.isPrediction = p.predictions, true
	return child.runOnSampleTable(func() error { return p.visitStatement(associationDB, child, rows) })
}

// newAssociationStatement returns a statement like the one with which GORM will save an association, or
// nil if Select or Omit leaves that out.
func newAssociationStatement(db *gorm.DB, relation *schema.Relationship) *gorm.DB {
	selected, isRestricted := db.Statement.SelectAndOmitColumns(true, false)
	isSelected, isListed := selected[relation.Name]
	if includesRows, isSet := selected[relation.Name+".*"]; !isSelected && (isListed || isRestricted) || isSet && !includesRows {
		return nil
	}
	associationDB := db.Session(&gorm.Session{NewDB: true}).Model(reflect.New(relation.FieldSchema.ModelType).Interface())
	stmt := associationDB.Statement
	if stmt.Parse(stmt.Model) != nil {
		return nil
	}
	for name, isSelected := range selected {
		switch column, isNested := strings.CutPrefix(name, relation.Name+"."); {
		case isNested && isSelected:
			stmt.Selects = append(stmt.Selects, column)
		case isNested:
			stmt.Omits = append(stmt.Omits, column)
		}
	}
	if isRestricted && len(stmt.Selects)+len(stmt.Omits) == 0 {
		stmt.Omits = []string{clause.Associations}
	}
	return associationDB
}

func (p *predictor) predictForeignKeys(stmt *gorm.Statement, relation *schema.Relationship, pairs [][2]reflect.Value) {
	for _, reference := range relation.References {
		if reference.PrimaryKey == nil || relation.JoinTable != nil {
			continue
		}
		for _, pair := range pairs {
			parent, child := statement.NewRow(pair[1]), statement.NewRow(pair[0])
			if reference.OwnPrimaryKey {
				parent, child = child, parent
			}
			value := p.predictions.getValue(stmt, parent, reference.PrimaryKey)
			p.predictions[cellID{child.Address(), reference.ForeignKey}] = prediction{Row: field.Row{Cell: value}}
		}
	}
}
