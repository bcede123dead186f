package field

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/strategies"
)

// Target is one statement, and the table that it inserts into.
type Target struct {
	DB    *gorm.DB
	Model *schema.Schema
	State *TableState
	// IsNested says that the statement began inside a transaction of the application's.
	IsNested bool
	// IsSharded says that the table is a sample of those that the rows go to.
	IsSharded bool
	// CanDefer says that the keys are not needed until after BEGIN.
	CanDefer bool

	issued     []issuedSeries
	now        time.Time
	isResolved bool // State is that of the schema that the session has chosen
	resolveErr error
}

// TableState is what the process has learned about one table of one model. No lock is held during a
// read, so concurrent callers each read for themselves: a shared read could wait for a connection
// that one of them holds.
type TableState struct {
	layout       catalog.Known
	isRegistered atomic.Bool
	isPrepared   atomic.Bool
	hasMaxKeys   atomic.Bool // the largest key of each field has been read
	columns      atomic.Pointer[inputColumns]

	searchPath searchPathState
	// resolution is zero unless this is the state of the table in one of several schemas.
	resolution catalog.Resolution

	hasSuspects atomic.Bool
	mu          sync.Mutex
	suspects    map[suspectID]*suspect
	verified    map[suspectID]int64 // the epoch in which a caller has compared a counter with its rows
}

type inputColumns struct {
	byInput map[*schema.Field]catalog.Column
	// byScopedField has the columns whose equality decides which scopes are one, unless all hold integers.
	byScopedField map[*Field][]catalog.Column
}

// GetTable returns the table on the statement's present connection.
func (t *Target) GetTable() *catalog.Table {
	t.selectState()
	return catalog.Of(t.DB, t.Model, &t.State.layout)
}

// ReadClock returns the same time for the whole statement.
func (t *Target) ReadClock() time.Time {
	if t.now.IsZero() {
		t.now = t.DB.NowFunc()
	}
	return t.now
}

// IsPrepared reports whether Prepare has nothing to do.
func (t *Target) IsPrepared() bool { return t.State.isPrepared.Load() }

// GetInputColumn returns the column of a field that a key depends on. It is zero before Prepare.
func (t *Target) GetInputColumn(input *schema.Field) catalog.Column {
	if columns := t.State.columns.Load(); columns != nil {
		return columns.byInput[input]
	}
	return catalog.Column{}
}

// Prepare comes before any key is taken. It fits the fields to their columns, and adds the table to
// those that their counters must start above. A dry run does not read on its connection.
func (t *Target) Prepare(fields []*Field) error {
	t.selectState()
	state := t.State
	if t.resolveErr != nil {
		return t.resolveErr
	}
	if !state.isRegistered.Load() {
		for _, f := range fields {
			if f.Counter != nil {
				f.Counter.AddTables(t.GetTable().Name())
				f.Counter.AddTables(catalog.ParseName(t.Model.Table))
			}
			if state.resolution.IsPathSet && f.Counter != nil && !f.Scope.IsSet() && !f.IsGapless() { // one counter serves all schemas
				f.Counter.AddTables(catalog.Name{Schema: catalog.AnySchema, Table: t.GetTable().Name().Table})
			}
		}
		state.isRegistered.Store(true)
	}
	if t.DB.DryRun || t.IsPrepared() {
		return nil
	}
	table, hasMaxKeys := t.GetTable(), true
	layout, err := table.Layout()
	if err != nil {
		return err
	}
	columns := &inputColumns{map[*schema.Field]catalog.Column{}, map[*Field][]catalog.Column{}}
	for _, f := range fields {
		if err := cmp.Or(CheckRepeats(f, layout.Indexes), f.applyColumn(table), f.checkUniqueIndex(layout), f.readInputColumns(table, layout, columns)); err != nil {
			state.layout.InvalidateLayout() // so that the next create sees a migration
			return fmt.Errorf("idgen: %s: %w", f.Name, err)
		}
		if f.Counter == nil || state.hasMaxKeys.Load() {
			continue
		}
		isRead, err := f.Counter.sampleTable(table)
		if err != nil {
			return fmt.Errorf("idgen: %s: %w", f.Name, err)
		}
		hasMaxKeys = hasMaxKeys && isRead
	}
	state.columns.Store(columns)
	state.hasMaxKeys.Store(hasMaxKeys)
	state.isPrepared.Store(true)
	return nil
}

// CheckRepeats refuses a field whose values repeat by design, if an index forbids that.
func CheckRepeats(f *Field, indexes []catalog.Index) error {
	if f.Repeats() && catalog.IsUniqueByItself(f.Schema, indexes) {
		return strategies.TagError{Err: errors.New("its values repeat across scopes or periods, but the column is unique by itself (add the scope to the index, or print <scope> and the date with a separator before the number, as in <scope>-<yyyy>-%d)")}
	}
	return checkManual(f, indexes)
}

// applyColumn makes the field give no key that its column would truncate or convert.
func (f *Field) applyColumn(table *catalog.Table) error {
	column, err := table.ReadColumn(f.Schema)
	if err != nil {
		return err
	}
	isID := f.Counter == nil
	limits := column.GetLimits(isID)
	if _, isJSON := f.Schema.Serializer.(schema.JSONSerializer); isJSON && limits.Size > 0 && (isID || holdsText(f.Schema)) {
		limits.Size = max(limits.Size-len(`""`), 1)
	}
	if c := f.Counter; c != nil && c.IsDense() && column.AutoIncrement && c.options.End == 0 {
		c.store.scanner.WarnOnce("idgen: a tagged column auto-increments, so an INSERT that bypasses the plugin can collide with its keys",
			fmt.Errorf("the tag of %s has no end= (add it and move the column's own counter above it, or remove the auto-increment)", c.column.Name))
	}
	if err := f.applyLimits(limits); err != nil {
		return strategies.TagError{Err: err}
	}
	if !column.CanStore(f.Sample, isID) {
		return strategies.TagError{Err: fmt.Errorf("a column of type %v cannot hold a key such as %#v unchanged (change the column or the field's type)", column, f.Sample)}
	}
	return nil
}

func (f *Field) readInputColumns(table *catalog.Table, layout *catalog.Layout, columns *inputColumns) (err error) {
	for _, input := range slices.DeleteFunc(f.Inputs(), func(input *schema.Field) bool { return input.DBName == "" }) {
		if columns.byInput[input], err = table.ReadTextColumn(input); err != nil {
			return err
		}
	}
	if f.Counter == nil || !f.Counter.hasSeries {
		return nil
	}
	own, err := table.ReadTextColumn(f.Schema)
	if own.IgnoresCase() {
		f.Counter.column.IgnoresCase.Store(true)
	}
	if columns.byInput[f.At].IsDate() {
		f.Counter.Scheme.HasCalendarDate.Store(true)
	}
	// The key's own column decides if "web-1" and "WEB-1" collide in it.
	collidesByCase := own.IgnoresCase() && f.Counter.Scheme.HasScope && catalog.IsUniqueByItself(f.Schema, layout.Indexes)
	scopeColumns := make([]catalog.Column, len(f.Scope.Fields))
	for i, input := range f.Scope.Fields {
		if holdsInteger(input) {
			continue
		}
		scopeColumns[i] = columns.byInput[input]
		if collidesByCase && !scopeColumns[i].IgnoresCase() && scopeColumns[i].HoldsText(true) {
			scopeColumns[i] = own
		}
		columns.byScopedField[f] = scopeColumns
	}
	return err
}
