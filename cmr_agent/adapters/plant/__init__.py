"""A simulated water-treatment plant, and servers that offer it or a recording over OPC UA and Modbus."""
