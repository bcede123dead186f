package field

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
)

const (
	maxScopeParts = 4
	schemaPart    = "@schema"
)

func (c *Counter) chooseScope() error {
	if c.options.Scope == "" {
		if c.Scheme.HasScope {
			return errors.New("format has <scope> (add scope=Field)")
		}
		return nil
	}
	names, scope := strings.Split(c.options.Scope, "+"), &c.field.Scope
	if len(names) > maxScopeParts {
		return fmt.Errorf("scope=%s has more than %d parts", c.options.Scope, maxScopeParts)
	}
	for _, name := range names {
		name = strings.TrimSpace(name)
		if strings.EqualFold(name, schemaPart) && !scope.HasSchema {
			scope.HasSchema = true
			continue
		}
		input, err := findInput(c.field.Schema, "scope", name)
		switch {
		case err != nil:
			return err
		case input.DBName == "" || !holdsInteger(input) && !holdsText(input) && !holdsBytes(input):
			return fmt.Errorf("scope=%s is not a column of integers, text or UUIDs", input.Name)
		case slices.Contains(scope.Fields, input):
			return fmt.Errorf("scope=%s names %s twice", c.options.Scope, input.Name)
		}
		scope.Fields = append(scope.Fields, input)
	}
	if scope.IsComposite() {
		c.Scheme.PrintCompositeScope()
	}
	return nil
}

// tellsScopesApart reports whether no two scopes of one table can get one text.
func (c *Counter) tellsScopesApart() bool {
	// A UUID has a fixed length, and an integer ends at the dash after it.
	variable := slices.DeleteFunc(slices.Clone(c.field.Scope.Fields), func(f *schema.Field) bool { return findCoreType(f.FieldType).Kind() == reflect.Array })
	texts := slices.DeleteFunc(slices.Clone(variable), holdsInteger)
	digits := &c.Scheme.Digits
	hasFixedNumber := digits.Width > 0 && c.options.End > 0 && c.options.End <= digits.MaxPadded()
	return len(c.field.Scope.Fields) == 0 || c.Scheme.HasScope && len(texts) <= 1 && (len(variable) == 0 || hasFixedNumber || c.Scheme.DelimitsScope())
}

// findCollation returns how the table compares the scopes of f, or nil if it does so exactly.
func (t *Target) findCollation(f *Field) *catalog.Collation {
	columns := t.State.columns.Load()
	if len(f.Scope.Fields) == 0 || columns == nil || t.DB.DryRun || columns.byScopedField[f] == nil {
		return nil
	}
	collations := make([]*catalog.Collation, len(f.Scope.Fields))
	for i, column := range columns.byScopedField[f] {
		collations[i] = t.GetTable().Unwrapped().FindCollation(column)
	}
	first := cmp.Or(collations...)
	if first == nil || !f.Scope.IsComposite() {
		return first
	}
	return &catalog.Collation{Name: first.Name, ComputeSortKeys: func(texts []string) ([]string, error) {
		return computeCompositeSortKeys(f.Scope, collations, texts)
	}}
}

// computeCompositeSortKeys replaces each part that has a collation by its sort key.
func computeCompositeSortKeys(scope format.Scope, collations []*catalog.Collation, texts []string) ([]string, error) {
	schemaNames, values := make([]string, len(texts)), make([][]string, len(texts))
	for i, text := range texts {
		schemaNames[i], values[i] = scope.Split(text)
	}
	sortKeys := make([]string, len(texts))
	for part, collation := range collations {
		if collation == nil {
			continue
		}
		for i := range texts {
			sortKeys[i] = values[i][part]
		}
		partKeys, err := collation.ComputeSortKeys(sortKeys)
		if err != nil {
			return nil, err
		}
		for i := range texts {
			values[i][part] = partKeys[i]
		}
	}
	for i := range texts {
		sortKeys[i] = scope.Join(schemaNames[i], values[i])
	}
	return sortKeys, nil
}
