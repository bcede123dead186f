// Package adoption tests the manual's recipes for moving to idgen while old writers keep running.
package adoption
