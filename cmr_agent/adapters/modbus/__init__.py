"""Polls Modbus devices over TCP, RTU and RTU over TCP."""
