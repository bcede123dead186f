package main

import (
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/internal/txcounter"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type definition struct {
	Table string `json:"table"`
	SQL   string `json:"sql"`
}

func ddl(in *invocation) error {
	var (
		segmentTable = in.flags.String("table", "", "Config.Table of segment and ticket")
		workersTable = in.flags.String("workers-table", "", "Config.Table of snowflake")
		gaplessTable = in.flags.String("gapless-table", "", "Config.Table of gapless")
		ticketPrefix = in.flags.String("ticket-prefix", "", "Config.TablePrefix of ticket")
		tickets      = in.flags.String("tickets", "", "the prefixes in ticket tags, separated by commas; on MySQL each has a table")
	)
	operands, err := in.parse("mysql|postgres|sqlite")
	if err != nil {
		return err
	}
	d := dialect.Named(operands[0])
	if d == nil {
		return usagef("unknown database %q (use postgres, sqlite, or mysql, which is also for MariaDB)", operands[0])
	}
	tables := []sqlstore.Table{sqlcounter.Table(*segmentTable), sqlstore.WorkerTable(*workersTable), txcounter.Table(*gaplessTable)}
	if d.InsertID {
		for _, prefix := range commaList(*tickets) {
			tables = append(tables, sqlcounter.TicketTable(ticket.Config{TablePrefix: *ticketPrefix}.New().TableName(prefix)))
		}
	}
	var definitions []definition
	var statements []string
	for _, table := range tables {
		if err := table.Check(); err != nil {
			return usageError{err}
		}
		definitions, statements = append(definitions, definition{table.Name, table.DDL(d)}), append(statements, table.DDL(d)+";")
	}
	return in.print(definitions, statements)
}
