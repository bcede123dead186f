package callbacks

import (
	"errors"
	"reflect"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/strategies"
)

// This file reserves the keys of one statement ahead (see ahead.go), and gives them to their rows later.

// reservePredicted fails only if the store does. Hooks may still correct any other error.
func (c *createState) reservePredicted() error {
	for _, phase := range []field.Phase{field.BeforeBegin, field.AfterHooks, field.BeforeInsert} {
		for _, key := range c.Keys {
			isDone := !c.isPrediction && phase != field.AfterHooks // by fillBeforeBegin
			if key.Phase != phase || key.Counter == nil || isDone {
				continue
			}
			if err := c.reservePredictedKey(key); errors.Is(err, strategies.ErrUnavailable) {
				return wrapError(key.Name, err)
			}
		}
	}
	return nil
}

func (c *createState) reservePredictedKey(key statement.Key) error {
	if key.IsGapless() {
		return key.Counter.GetTransactional().Prepare(c.DB)
	}
	if key.IsManual || !c.hasEmptyKey(key) {
		return nil
	}
	// Under row-level security, a hook may still set the tenant whose rows the counter must be above.
	if err := c.prepareTable(); err != nil || key.Counter.DependsOnSession(&c.target) || key.Phase == field.AfterHooks && c.target.IsSchemaSetLater() {
		return err
	}
	input, err := c.newInputReader(key.Field)
	if err != nil {
		return err
	}
	var rows []field.Row
	var ids []cellID
	for _, source := range c.Rows {
		isSettable := source.IsMap() || source.Value().CanAddr()
		if !isSettable || !statement.IsEmpty(c.predictions.getValue(c.Stmt, source, key.Schema)) {
			continue
		}
		if row, isKnown := c.predictRow(source, key, input); isKnown {
			rows = append(rows, row)
			ids = append(ids, cellID{source.Address(), key.Schema})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	if _, err := key.Generator.GenerateKeys(&c.target, rows); err != nil {
		return err
	}
	for i, id := range ids {
		c.predictions[id] = prediction{rows[i], &c.target, c.target.State}
	}
	return nil
}

// predictRow returns a row's inputs as they will be unless a hook changes them, with a cell of its own.
func (c *createState) predictRow(source statement.Row, key statement.Key, input inputReader) (row field.Row, isKnown bool) {
	for _, f := range input.fields {
		_, isForeignKey := c.predictions[cellID{source.Address(), f}]
		if statement.IsEmpty(c.predictions.getValue(c.Stmt, source, f)) && (isForeignKey || !c.model.expectsEmpty[f].Load()) {
			return row, false
		}
	}
	var err error
	row.Cell = reflect.New(key.Schema.FieldType).Elem()
	if row.Input, err = input.read(source, c.predictions); err != nil {
		return row, false
	}
	if key.Counter.Scheme.IsDated() {
		row.At, _, err = c.readTime(source, key, nil)
	}
	return row, err == nil
}

// usePredictions writes the keys that were reserved for rows, and returns the rows that still need one.
// sources are the indexes of rows in the statement.
func (c *createState) usePredictions(key statement.Key, rows []field.Row, sources []int) []field.Row {
	if c.predictions == nil || key.Counter == nil {
		return rows
	}
	var remaining []field.Row
	scheme := key.Counter.Scheme
	for i, row := range rows {
		id := cellID{c.Rows[sources[i]].Address(), key.Schema}
		predicted := c.predictions[id]
		delete(c.predictions, id)
		predictedInput, _ := format.GetText(predicted.Input)
		input, _ := format.GetText(row.Input)
		for _, f := range key.ListRowInputs() {
			isEmpty := statement.IsEmpty(c.Rows[sources[i]].Get(c.Stmt.Context, f))
			if isEmpty || predicted.target != nil && predictedInput != input {
				c.model.expectsEmpty[f].Store(isEmpty)
			}
		}
		if predicted.state != c.target.State || predictedInput != input || scheme.GetDate(predicted.At) != scheme.GetDate(row.At) {
			remaining = append(remaining, row)
			continue
		}
		row.Cell.Set(predicted.Cell)
		if predicted.target != &c.target {
			c.predictionTarget = predicted.target
		}
	}
	return remaining
}
