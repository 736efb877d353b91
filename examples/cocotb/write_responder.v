// A RoCE v2 responder for RDMA WRITEs on one RC queue pair, over untagged IPv4.
// Frames come and go a byte each clock, without preamble or FCS.
`timescale 1ns / 1ps
module write_responder #(
    parameter [23:0] QP = 18,
    parameter [23:0] PEER_QP = 17,
    parameter [23:0] FIRST_PSN = 100,
    parameter [31:0] RKEY = 7,
    parameter [63:0] BASE = 64'h1000,
    parameter SIZE = 16384
) (
    input clk,
    input reset,
    input check_icrc,  // Tie this high. The example lowers it to show a case that fails.
    input [7:0] rx_data,
    input rx_valid,
    input rx_last,
    output rx_ready,
    output reg [7:0] tx_data,
    output reg tx_valid,
    output reg tx_last
);
  localparam IP = 14, BTH = 42, RETH = 54, REPLY_SIZE = 62;
  localparam FIRST = 8'h06, MIDDLE = 8'h07, LAST = 8'h08, ONLY = 8'h0a, ACKNOWLEDGE = 8'h11;
  localparam ACK = 8'h1f, SEQUENCE_ERROR = 8'h60, INVALID_REQUEST = 8'h61, ACCESS_ERROR = 8'h62;
  localparam RECEIVE = 0, JUDGE = 1, STORE = 2, REPLY = 3;
  // The CRC's state after the eight bytes of ones that an ICRC begins with, and after a good ICRC.
  localparam [31:0] CRC_START = 32'hdebb20e3, CRC_GOOD = 32'hdebb20e3;

  reg [7:0] frame[0:8191];
  reg [7:0] memory[0:SIZE-1];
  reg [1:0] state;
  reg [12:0] at;
  reg [31:0] crc, offset, left;
  reg [23:0] expected_psn, reply_psn, msn;
  reg [7:0] syndrome;
  reg has_naked, has_failed, in_message;

  // The ICRC takes the fields that a switch may change as ones.
  function [31:0] next_crc(input [31:0] state, input [12:0] place, input [7:0] data);
    integer i;
    begin
      case (place)
        IP + 1, IP + 8, IP + 10, IP + 11, BTH - 2, BTH - 1, BTH + 4: next_crc = state ^ 8'hff;
        default: next_crc = state ^ data;
      endcase
      for (i = 0; i < 8; i = i + 1) next_crc = next_crc >> 1 ^ (next_crc[0] ? 32'hedb88320 : 0);
      if (place < IP) next_crc = CRC_START;
    end
  endfunction

  reg [70*8-1:0] head;  // The frame's first 70 bytes.
  `define FIELD(start, size) head[(70-(start))*8-1-:(size)*8]
  wire [7:0] opcode = `FIELD(BTH, 1), flags = `FIELD(BTH + 1, 1), ack_request = `FIELD(BTH + 8, 1);
  wire [23:0] psn = `FIELD(BTH + 9, 3), ahead = psn - expected_psn;
  wire [63:0] start = `FIELD(RETH, 8) - BASE;
  wire [31:0] length = `FIELD(RETH + 12, 4);
  wire begins = opcode == FIRST || opcode == ONLY, ends = opcode == LAST || opcode == ONLY;
  wire [12:0] payload = begins ? RETH + 16 : RETH;
  wire [15:0] size = IP + `FIELD(IP + 2, 2) - 4 - flags[5:4] - payload;
  wire [31:0] due = begins ? length : left;
  wire is_ours = `FIELD(12, 3) == 24'h080045 && `FIELD(IP + 9, 1) == 17 && `FIELD(BTH - 6, 2) == 4791
      && `FIELD(BTH + 2, 2) == 16'hffff && `FIELD(BTH + 5, 3) == QP && opcode[7:5] == 0 && flags[3:0] == 0;
  wire is_valid = (begins || ends || opcode == MIDDLE) && begins != in_message
      && (ends ? size == due : size == 256 && size < due);
  wire is_allowed = !begins || length == 0
      || `FIELD(RETH + 8, 4) == RKEY && start < SIZE && length <= SIZE - start;

  wire [31:0] source = `FIELD(IP + 16, 4), destination = `FIELD(IP + 12, 4);
  wire [19:0] sum = 20'h4502 + 48 + 20'h4000 + 20'h4011
      + source[31:16] + source[15:0] + destination[31:16] + destination[15:0];
  wire [16:0] folded = sum[15:0] + sum[19:16];
  wire [15:0] checksum = ~(folded[15:0] + folded[16]);
  wire [58*8-1:0] reply = {
    `FIELD(6, 6), `FIELD(0, 6), 16'h0800,
    16'h4502, 16'd48, 32'h00004000, 16'h4011, checksum, source, destination,
    16'hc000, 16'd4791, 16'd28, 16'd0,
    ACKNOWLEDGE[7:0], 24'h40ffff, 8'd0, PEER_QP, 8'd0, reply_psn,
    syndrome, msn
  };

  task answer(input [7:0] kind, input [23:0] number);
    {state, syndrome, reply_psn} <= {REPLY[1:0], kind, number};
  endtask

  assign rx_ready = state == RECEIVE;

  always @(posedge clk) begin
    {tx_valid, tx_last} <= 0;
    if (reset) begin
      {state, at, msn, has_naked, has_failed, in_message} <= 0;
      expected_psn <= FIRST_PSN;
    end else
      case (state)
        RECEIVE:
        if (rx_valid) begin
          frame[at] <= rx_data;
          if (at < 70) `FIELD(at, 1) <= rx_data;
          crc <= next_crc(crc, at, rx_data);
          at  <= rx_last ? 0 : at + 1;
          if (rx_last) state <= JUDGE;
        end
        JUDGE:
        if (!is_ours || has_failed || check_icrc && crc != CRC_GOOD) state <= RECEIVE;
        else if (ahead[23]) answer(ACK, expected_psn - 1);
        else if (ahead != 0) begin
          has_naked <= 1;
          if (has_naked) state <= RECEIVE;
          else answer(SEQUENCE_ERROR, expected_psn);
        end else if (!is_valid || !is_allowed) begin
          has_failed <= 1;
          answer(is_valid ? ACCESS_ERROR : INVALID_REQUEST, psn);
        end else begin
          if (begins) offset <= start[31:0];
          {left, in_message, has_naked} <= {due - size, !ends, 1'b0};
          expected_psn <= expected_psn + 1;
          msn <= msn + ends;
          state <= STORE;
        end
        STORE:
        if (at < size) begin
          memory[offset] <= frame[payload+at];
          offset <= offset + 1;
          at <= at + 1;
        end else begin
          at <= 0;
          if (ack_request[7]) answer(ACK, psn);
          else state <= RECEIVE;
        end
        REPLY: begin
          tx_valid <= 1;
          tx_data <= at < 58 ? reply[(58-at)*8-1-:8] : ~crc[7:0];
          crc <= at < 58 ? next_crc(crc, at, reply[(58-at)*8-1-:8]) : crc >> 8;
          at <= at + 1;
          if (at == REPLY_SIZE - 1) {tx_last, at, state} <= {1'b1, 13'd0, RECEIVE[1:0]};
        end
      endcase
  end
endmodule
