//go:build !linux

package testenv

func findTempRoot() string { return "" }
