package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

var (
	periodPattern = regexp.MustCompile(`^(FY\d{4}|\d{4}(-\d\d){0,2})$`)
	// sequencePattern matches a name that status prints. Its groups are the strategy, the prefix, the period and scope, and the mode.
	sequencePattern = regexp.MustCompile(`^(\w+),prefix=([^,]+)((?:,period=[^,]+)?(?:,scope=[^,]*)?)(,mode=counter)?$`)
)

// A raiseTarget is the counter that raise moves.
type raiseTarget struct {
	strategy, prefix string
	name             string // as stored
}

func (t raiseTarget) isSeries() bool { return strings.Contains(t.name, ",") }
func (t raiseTarget) hasScope() bool { return strings.Contains(t.name, ",scope=") }

// seriesFlags select one counter of a prefix.
type seriesFlags struct {
	scopeValues        []string
	schemaName, period string
}

func raise(in *invocation) error {
	s, series := newStore(in), new(seriesFlags)
	in.flags.StringVar(&series.schemaName, "schema", "", "the schema, for scope=@schema")
	in.flags.StringVar(&series.period, "period", "", "the period: 2027, 2027-01, 2027-01-31, or FY2026 for the fiscal year that starts in 2026")
	in.flags.Func("scope", "the value of the scope field; repeat it for each field of scope=A+B, in that order", func(value string) error {
		series.scopeValues = append(series.scopeValues, value)
		return nil
	})
	operands, err := in.parseFlags()
	if err != nil {
		return err
	}
	target, err := series.parseTarget(operands)
	if err != nil {
		return err
	}
	floorText := operands[len(operands)-1]
	floor, err := strconv.ParseInt(strings.ReplaceAll(floorText, "_", ""), 10, 64)
	if err != nil {
		return usagef("the floor %q is not a whole number that fits an int64", floorText)
	}
	if err := sqlcounter.CheckRaise(target.prefix, floor); err != nil {
		return usageError{err}
	}
	if target.isSeries() && target.strategy != "segment" && target.strategy != "gapless" {
		return usagef("only segment and gapless have scopes and periods, not %q", target.strategy)
	}
	if target.strategy == "ticket" {
		target.name = sqlcounter.TicketRows + target.name
	}
	return s.use(in.store, func(ctx context.Context) error {
		table, err := s.findTable(target.strategy)
		if err != nil {
			return err
		}
		r := newReport()
		if r.Warning, err = checkTarget(ctx, table, target); err != nil {
			return err
		}
		if err := table.raise(ctx, target, floor); err != nil {
			return err
		}
		counters, err := table.listOnEachServer(ctx, sqlstore.Page{Name: target.name})
		if err != nil {
			return fmt.Errorf("the counter was raised, but cannot be read back: %w", err)
		}
		for _, counter := range counters {
			r.Sequences = append(r.Sequences, counter.Status)
		}
		return in.print(r, r.lines())
	})
}

// parseTarget reads the operands before FLOOR.
func (f *seriesFlags) parseTarget(operands []string) (raiseTarget, error) {
	if len(operands) == 3 {
		if f.period != "" && !periodPattern.MatchString(f.period) {
			return raiseTarget{}, usagef("-period %q is not like 2027, 2027-01, 2027-01-31 or FY2026", f.period)
		}
		scope := format.Scope{Fields: make([]*schema.Field, len(f.scopeValues)), HasSchema: f.schemaName != ""}
		key := backend.CounterKey{
			Prefix: operands[1], Period: f.period,
			Scope: scope.Join(f.schemaName, f.scopeValues), HasScope: scope.IsSet(), IsComposite: scope.IsComposite(),
		}
		return raiseTarget{strategy: operands[0], prefix: key.Prefix, name: key.String()}, nil
	}
	if len(operands) != 2 || !strings.Contains(operands[0], ",") {
		return raiseTarget{}, usagef("usage: idgen raise [flags] STRATEGY PREFIX FLOOR, or idgen raise [flags] SEQUENCE FLOOR")
	}
	match := sequencePattern.FindStringSubmatch(operands[0])
	switch {
	case match == nil || match[1] != "redis" && match[4] != "":
		return raiseTarget{}, usagef("%q is not a name that status prints", operands[0])
	case match[1] == "redis" && match[4] == "":
		return raiseTarget{}, usagef("%q has no counter: on Redis, only mode=counter can be raised", operands[0])
	case f.period != "" || f.schemaName != "" || len(f.scopeValues) > 0:
		return raiseTarget{}, usagef("-scope, -schema and -period cannot be combined with the name %q", operands[0])
	}
	return raiseTarget{strategy: match[1], prefix: match[2], name: match[2] + match[3]}, nil
}

func (s *store) findTable(strategy string) (counterTable, error) {
	tables, err := s.openTables()
	if err != nil {
		return counterTable{}, err
	}
	var known []string
	for _, table := range tables {
		if slices.Contains(table.strategies, strategy) {
			return table, nil
		}
		known = append(known, table.strategies...)
	}
	return counterTable{}, usagef("this store has no counters of %q (use %s)", strategy, strings.Join(known, ", "))
}

// checkTarget refuses a scoped, dated or gapless counter that no server has seeded from the tables.
// It returns a warning if the application may use the counter of another spelling of the scope.
func checkTarget(ctx context.Context, table counterTable, target raiseTarget) (warning string, _ error) {
	isGapless := target.strategy == "gapless"
	if !isGapless && !target.isSeries() {
		return "", nil
	}
	counters, err := table.listOnEachServer(ctx, sqlstore.Page{Name: target.name, IgnoresCase: target.hasScope()})
	var exists bool
	var otherSpellings []string
	for _, counter := range counters {
		switch {
		case isGapless && counter.Position == 0: // MySQL keeps the row of a first create that was rolled back
		case counter.Name == target.name:
			exists = true
		default:
			otherSpellings = append(otherSpellings, printable(counter.Sequence))
		}
	}
	slices.Sort(otherSpellings)
	others := strings.Join(slices.Compact(otherSpellings), " or ")
	const aliasHint = "scopes that their column treats as equal share the counter of one spelling"
	switch {
	case exists && others != "":
		return fmt.Sprintf("%s, so the application may use %s instead (raise that too)", aliasHint, others), nil
	case exists: // the raise reports each server that fails
		return "", nil
	case err != nil:
		return "", err
	}
	message := fmt.Sprintf("%s does not exist or has issued no number, and creating it would suppress the first scan of the tables (check idgen status -prefix %s, or call idgen.RaiseCounter)",
		formatSequence(target.strategy, target.name), target.prefix)
	if target.hasScope() {
		message += "; " + aliasHint
	}
	if others != "" {
		message += ", which may be " + others
	}
	return "", errors.New(message)
}
